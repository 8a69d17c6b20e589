"""Code that nobody edited for a compiler: a whole script, and its closure with side effects."""

from __future__ import annotations

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.models import burgers_script
from benchmarks.report import Target
from benchmarks.results import Results
from benchmarks.suite import Case, Suite, System

_CALLS = 500  # of the closure, in the script


def _script(command: list[str], row: str) -> Case:
    """A run takes so long that the rounds reuse the better of the two checked ones."""
    seconds = []

    def first_loss() -> float:
        began = perf_counter()
        with tempfile.TemporaryDirectory() as cache:
            printed = subprocess.run(
                [sys.executable, *command, burgers_script.__file__, str(_CALLS)],
                env={**os.environ, "PROA_CACHE_DIR": cache},
                capture_output=True,
                check=True,
            ).stdout
        seconds.append(perf_counter() - began)
        _, first, last = map(float, printed.splitlines()[-1].split())
        if not last < first / 10:
            raise RuntimeError(f"the loss went from {first} only to {last}")
        return first

    def observe(loss: float) -> dict[str, Any]:
        return {"first loss": np.array(loss, np.float32)}

    return Case(first_loss, observe, time=lambda steps: steps * min(seconds))


def _closure(module: str, choose: Callable[[Any, Any], Callable[[], Any]], row: str) -> Case:
    framework = import_module(module)
    problem = burgers_script.Burgers(framework)
    closure = choose(framework, problem)

    def step() -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            return closure()

    def observe(loss: Any) -> dict[str, Any]:
        gradient = problem.net[0].weight.grad
        return {"loss": loss.detach().numpy(), "gradient": gradient.numpy().copy()}

    return Case(step, observe)


def _as_written(_: Any, problem: Any) -> Any:
    return problem.closure


def _compiled(proa: Any, problem: Any) -> Any:
    return proa.compile(problem.closure)


def _clean(proa: Any, problem: Any) -> Any:
    return proa.compile(problem.clean_closure, fullgraph=True)


def _either(command: list[str], closure: Callable[[str], Case], row: str) -> Case:
    return _script(command, row) if row == "script" else closure(row)


def _targets(results: Results) -> list[Target]:
    speedup = results["script"].ratio("pytorch", "proa")
    share = results["closure"].ratio("proa", "proa-clean")
    return [
        Target("proa exec --lazy over PyTorch, whole process, empty cache", [speedup], min, 2.5),
        Target(
            "a closure with side effects, as a share of a clean one", [share], max, at_most=1.25
        ),
    ]


_LAZILY = ["-m", "proa", "exec", "--lazy"]

SUITE = Suite(
    name="lazy",
    title="Burgers by LBFGS, with a closure that counts, logs and prints",
    rows=["script", "closure"],
    systems=[
        System("proa", partial(_either, _LAZILY, partial(_closure, "proa", _compiled))),
        System("proa-clean", partial(_closure, "proa", _clean), rows=["closure"]),
        System("pytorch", partial(_either, [], partial(_closure, "torch", _as_written))),
    ],
    peers=["pytorch"],
    targets=_targets,
)
