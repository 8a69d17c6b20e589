"""Ordinary training steps: forward, backward and Adam."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import cycle
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.memory import PeakMemory, memory_table
from benchmarks.models.training import MAIN_TASKS, TASKS, Trainer
from benchmarks.report import Table, Target, duration
from benchmarks.results import Results, quotient
from benchmarks.suite import Case, Suite, System

_SUBJECTS = ["proa", "proa-eager"]
_PEERS = ["pytorch", "torch-compile", "jax"]
_SETTLING_STEPS = 3  # before memory is read, since allocators take a few steps to reach their peak


def _case(row: str, trainer: Any, step: Callable[..., Any], memory: PeakMemory) -> Case:
    batches = cycle([trainer.tensors(TASKS[row].batch(seed)) for seed in range(4)])

    def run() -> Any:
        return step(*next(batches))

    def facts() -> dict[str, float]:
        for _ in range(_SETTLING_STEPS):
            run()
        return memory()

    return Case(run, lambda loss: {"loss": np.float32(float(loss)).reshape(1)}, facts=facts)


def _proa(compiled: bool, row: str) -> Case:
    proa = import_module("proa")
    if compiled:
        import_module("proa.backends.jit")
        import_module("llvmlite.binding")
    memory = PeakMemory()
    trainer = Trainer(proa, TASKS[row])
    step = proa.compile(trainer.step, fullgraph=True) if compiled else trainer.step
    return _case(row, trainer, step, memory)


def _pytorch(compiled: bool, row: str) -> Case:
    torch = import_module("torch")
    import_module("torch._dynamo")  # which making an optimizer would import
    memory = PeakMemory()
    trainer = Trainer(torch, TASKS[row], torch.compile if compiled else lambda net: net, fused=True)
    return _case(row, trainer, trainer.step, memory)


def _jax(row: str) -> Case:
    from benchmarks.models import training_jax

    memory = PeakMemory()
    trainer = training_jax.Trainer(TASKS[row])
    return _case(row, trainer, trainer.step, memory)


def _tables(results: Results) -> list[Table]:
    compilers = ["proa", "torch-compile", "jax"]
    lines = [
        [row, *(duration(result.first_call.get(system)) for system in compilers)]
        for row, result in results.items()
    ]
    return [
        Table("First call, timed once with an empty cache", ["", *compilers], lines),
        memory_table(results, [*_SUBJECTS, "pytorch"]),
    ]


def _targets(results: Results) -> list[Target]:
    main = [results[row] for row in MAIN_TASKS]
    eager, compiled = ([r.ratio("pytorch", s) for r in main] for s in ("proa-eager", "proa"))
    over_all = [result.speedup("proa", _PEERS) for result in main]
    peak = [quotient(r.fact(s, "peak"), r.fact("pytorch", "peak")) for r in main for s in _SUBJECTS]
    mean = geometric_mean
    return [
        Target("eager over PyTorch eager, main rows' geometric mean", eager, mean, at_least=1),
        Target("compiled over PyTorch eager, the same", compiled, mean, at_least=1.3),
        Target("compiled over the fastest peer, the same", over_all, mean, at_least=1),
        Target("peak memory as a share of PyTorch's, worst main row", peak, max, at_most=1),
    ]


SUITE = Suite(
    name="training",
    title="Training steps",
    rows=list(TASKS),
    systems=[
        System("proa", partial(_proa, True)),
        System("proa-eager", partial(_proa, False)),
        System("pytorch", partial(_pytorch, False)),
        System("torch-compile", partial(_pytorch, True), rows=MAIN_TASKS),
        System("jax", _jax, rows=MAIN_TASKS),
    ],
    subjects=_SUBJECTS,
    peers=_PEERS,
    targets=_targets,
    tables=_tables,
)
