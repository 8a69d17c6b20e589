"""Training and derivative steps on the `xla` device, beside the same steps written in JAX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.models.pinn import MAIN_PROBLEMS, PROBLEMS
from benchmarks.models.pinn_autograd import Model
from benchmarks.models.training import MAIN_TASKS, TASKS, Trainer
from benchmarks.report import Table, Target, duration
from benchmarks.results import Arrays, Results, quotient
from benchmarks.suite import Case, Suite, System

_ROWS = [*MAIN_TASKS, *MAIN_PROBLEMS]
_SUBJECTS = ["proa", "proa-lazy"]
_PEERS = ["jax", "jax-forward"]  # the second takes only the derivative steps


def _loss(loss: Any) -> Arrays:
    return {"loss": np.float32(float(loss)).reshape(1)}


def _batches(trainer: Any, row: str) -> list[Sequence[Any]]:
    return [trainer.tensors(TASKS[row].batch(seed)) for seed in range(4)]


def _proa(compiled: bool, row: str) -> Case:
    """The batches are on the device beforehand, as JAX's are."""
    proa = import_module("proa")
    wrap: Callable[[Any], Any] = partial(proa.compile, fullgraph=True) if compiled else lambda f: f
    if row in TASKS:
        trainer = Trainer(proa, TASKS[row], lambda net: net.to("xla"))
        step, observe = wrap(trainer.step), _loss
        batches = cycle([[x.to("xla") for x in batch] for batch in _batches(trainer, row)])
    else:
        model = Model(proa, PROBLEMS[row])
        model.net.to("xla")
        points = proa.from_numpy(PROBLEMS[row].batches()[0]).to("xla").requires_grad_()
        step, observe, batches = wrap(model.step), partial(model.observe, points), cycle([[points]])

    def run() -> Any:
        returned = step(*next(batches))
        proa.lazy.sync()
        return returned

    return Case(run, observe)


def _jax(mode: str, row: str) -> Case:
    from benchmarks.models import pinn_jax, training_jax

    if row in PROBLEMS:
        return pinn_jax.case(PROBLEMS[row], getattr(pinn_jax, mode))
    trainer = training_jax.Trainer(TASKS[row])
    batches = cycle(_batches(trainer, row))
    return Case(lambda: trainer.step(*next(batches)), _loss)


def _tables(results: Results) -> list[Table]:
    systems = [*_SUBJECTS, *_PEERS]
    lines = [
        [row, *(duration(result.first_call.get(system)) for system in systems)]
        for row, result in results.items()
    ]
    return [Table("First call, timed once", ["", *systems], lines)]


def _targets(results: Results) -> list[Target]:
    def share(system: str, row: str) -> float | None:
        return quotient(1, results[row].speedup(system, _PEERS if row in PROBLEMS else ["jax"]))

    compiled, lazy = ([share(system, row) for row in _ROWS] for system in _SUBJECTS)
    return [
        Target("compiled, as a share of JAX's faster mode, worst row", compiled, max, at_most=1.15),
        Target("lazy, as a share of JAX's faster mode, worst row", lazy, max, at_most=1.5),
    ]


SUITE = Suite(
    name="xla",
    title="Steps on the xla device",
    rows=_ROWS,
    systems=[
        System("proa", partial(_proa, True)),
        System("proa-lazy", partial(_proa, False)),
        System("jax", partial(_jax, "reverse")),
        System("jax-forward", partial(_jax, "forward"), rows=MAIN_PROBLEMS),
    ],
    subjects=_SUBJECTS,
    peers=_PEERS,
    targets=_targets,
    tables=_tables,
)
