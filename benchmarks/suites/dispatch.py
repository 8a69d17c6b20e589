"""The cost of calling an op, on tensors too small for the arithmetic to matter."""

from __future__ import annotations

import gc
from functools import partial
from importlib import import_module
from statistics import geometric_mean
from timeit import Timer
from typing import Any

import numpy as np

from benchmarks.report import Target
from benchmarks.results import Arrays, Results
from benchmarks.suite import Case, Suite, System

_CHAIN = """
x = a
for _ in range(50):
    x = tanh(x * b + a)
x.sum().backward()
"""

# A statement that leaves its result in x, and whether a and b require a gradient. `timeit` pastes
# it into its loop: calling a function would cost a good part of what the op does.
_ROWS = {
    "add": ("x = a + b", False),
    "scale": ("x = a * 2.0", False),
    "tanh": ("x = tanh(a)", False),
    "matmul": ("x = a @ b", False),
    "add-with-grad": ("x = a + b", True),
    "chain-backward": (_CHAIN, True),
}


def _build(module: str, row: str) -> Case:
    framework = import_module(module)
    statement, requires_grad = _ROWS[row]
    arrays = np.random.default_rng(0).random((2, 4, 4), np.float32)
    a, b = (framework.from_numpy(array).requires_grad_(requires_grad) for array in arrays)
    names = {"a": a, "b": b, "tanh": framework.tanh}

    def step() -> Any:
        exec(statement, names)
        return names["x"]

    def observe(x: Any) -> Arrays:
        tensors = {"x": x, "a.grad": a.grad, "b.grad": b.grad}
        found = {name: t.detach().numpy() for name, t in tensors.items() if t is not None}
        return {**found, "x.requires_grad": np.array(x.requires_grad)}

    return Case(step, observe, Timer(statement, setup=gc.enable, globals=names).timeit)


def _targets(results: Results) -> list[Target]:
    speedups = [results[row].ratio("pytorch", "proa") for row in _ROWS]
    return [
        Target("speed-up over PyTorch, geometric mean", speedups, geometric_mean, at_least=3),
        Target("speed-up over PyTorch, worst row", speedups, min, at_least=2),
    ]


SUITE = Suite(
    name="dispatch",
    title="Dispatch, on 4x4 tensors (the chain has 150 ops and their backward pass)",
    rows=list(_ROWS),
    systems=[System("proa", partial(_build, "proa")), System("pytorch", partial(_build, "torch"))],
    peers=["pytorch"],
    targets=_targets,
)
