"""The cost of calling a compiled function, guards included, on tensors too small to matter."""

from __future__ import annotations

import gc
from timeit import Timer
from typing import Any

import numpy as np

from benchmarks.report import Target
from benchmarks.results import Results
from benchmarks.suite import Case, Suite, System

_ROW = "ten-ops"
SCALE = 0.5  # a global, so that there is something to guard


def _ten_ops(maths: Any) -> Any:
    def function(a: Any, b: Any) -> Any:
        x = maths.tanh(a * b + a)
        y = maths.sin(x @ b) * SCALE
        return (y - x) * maths.exp(b) + a

    return function


def _case(statement: str, function: Any, convert: Any) -> Case:
    a, b = map(convert, np.random.default_rng(0).random((2, 4, 4), np.float32))
    names = {"f": function, "a": a, "b": b}
    timer = Timer(statement, setup=gc.enable, globals=names)
    return Case(lambda: eval(statement, names), lambda x: {"x": np.asarray(x)}, timer.timeit)


def _proa(_: str) -> Case:
    import proa

    return _case("f(a, b)", proa.compile(_ten_ops(proa), fullgraph=True), proa.from_numpy)


def _jax(_: str) -> Case:
    import jax

    return _case("f(a, b).block_until_ready()", jax.jit(_ten_ops(jax.numpy)), jax.numpy.asarray)


def _targets(results: Results) -> list[Target]:
    return [Target("speed-up over JAX", [results[_ROW].ratio("jax", "proa")], min, at_least=2)]


SUITE = Suite(
    name="compiled-calls",
    title="A call of a compiled function, on 4x4 tensors",
    rows=[_ROW],
    systems=[System("proa", _proa), System("jax", _jax)],
    peers=["jax"],
    targets=_targets,
)
