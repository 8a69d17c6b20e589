"""Steps that train on derivatives: a loss made with nested `autograd.grad`, and its gradients."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from importlib import import_module
from statistics import geometric_mean
from typing import Any

from benchmarks.machine import SGEMM
from benchmarks.models.pinn import MAIN_PROBLEMS, PROBLEMS
from benchmarks.models.pinn_autograd import Model
from benchmarks.programs import program_facts
from benchmarks.report import ABSENT, Table, Target, duration, number, ratio, size
from benchmarks.results import Result, Results, least, quotient
from benchmarks.suite import Case, Suite, System

_JAX = ["jax-reverse", "jax-forward"]
_USUAL_PEERS = ["pytorch", *_JAX]


def _eager(module: str, row: str) -> Case:
    model = Model(import_module(module), PROBLEMS[row])
    return model.case(model.step)


def _proa_compiled(row: str, copies: int = 1) -> Case:
    proa = import_module("proa")
    model = Model(proa, replace(PROBLEMS[row], copies=copies))
    step = proa.compile(model.step)
    return replace(model.case(step), facts=partial(program_facts, step))


def _torch_compiled(row: str) -> Case:
    """`torch.compile` refuses a second backward pass, so `make_fx` flattens the step first."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    model = Model(torch, PROBLEMS[row])
    compiled = None

    def step(points: torch.Tensor) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = torch.compile(make_fx(lambda points: model.step(points))(points))
        with torch.no_grad():
            return compiled(points)

    return model.case(step)


def _jax(mode: str, row: str) -> Case:
    from benchmarks.models import pinn_jax

    return pinn_jax.case(PROBLEMS[row], getattr(pinn_jax, mode))


def _first_call(result: Result, system: str) -> float | None:
    if system == "proa-warm" and "proa" not in result.first_call:
        return None  # nothing has filled the cache
    return result.first_call.get(system)


def _first_call_share(result: Result, system: str) -> float | None:
    """Of the first call of whichever JAX mode compiles soonest."""
    return quotient(_first_call(result, system), least(map(result.first_call.get, _JAX)))


def _memory_growth(result: Result) -> float | None:
    return quotient(result.fact("proa-10x", "bytes"), result.fact("proa", "bytes"))


def _first_calls(results: Results) -> Table:
    systems = ["proa", "proa-warm", *_JAX, "torch-compile"]
    lines = [
        [row, *(duration(_first_call(result, system)) for system in systems)]
        for row, result in results.items()
    ]
    title = "First call, timed once (proa has an empty cache, and proa-warm the one that it left)"
    return Table(title, ["", *systems], lines)


def _rates(results: Results) -> Table:
    lines = []
    for row, result in results.items():
        counts = [result.fact("proa", name) for name in ("programs", "workloads")]
        work, yardstick = (quotient(result.fact(s, "flops"), 1e9) for s in ("proa", "sgemm"))
        share = quotient(quotient(work, yardstick), result.ratio("proa", "sgemm"))
        rates = quotient(work, result.seconds("proa")), quotient(yardstick, result.seconds("sgemm"))
        cells = [ABSENT if count is None else str(count) for count in counts]
        lines.append([row, *cells, number(work), *map(number, rates), ratio(share)])
    header = ["", "programs", "workloads", "GFLOP", "GFLOP/s", "sgemm GFLOP/s", "share of sgemm"]
    return Table("Matrix products in proa's step, beside NumPy's float32 rate", header, lines)


def _scaling(results: Results) -> Table:
    lines = [
        [
            row,
            duration(result.seconds("proa-10x")),
            ratio(result.ratio("proa-10x", "proa")),
            *(size(result.fact(system, "bytes")) for system in ("proa", "proa-10x")),
            ratio(_memory_growth(result)),
        ]
        for row, result in results.items()
    ]
    header = ["", "step at 10x", "growth", "memory", "memory at 10x", "growth"]
    return Table("Ten times the points (memory is arena plus scratch)", header, lines)


def _tables(results: Results) -> list[Table]:
    return [_first_calls(results), _rates(results), _scaling(results)]


def _targets(results: Results) -> list[Target]:
    rows = [results[row] for row in PROBLEMS]
    main = [results[row] for row in MAIN_PROBLEMS]
    over_pytorch = [result.ratio("pytorch", "proa") for result in main]
    over_all = [
        result.speedup("proa", {*_USUAL_PEERS, *({"torch-compile"} & result.turns.keys())})
        for result in rows
    ]
    eager = [result.ratio("pytorch", "proa-eager") for result in rows]
    cold, warm = ([_first_call_share(r, system) for r in rows] for system in ("proa", "proa-warm"))
    time_growth = [result.ratio("proa-10x", "proa") for result in main]
    memory_growth = [_memory_growth(result) for result in main]
    mean = geometric_mean
    return [
        Target("compiled over PyTorch eager, main rows' geometric mean", over_pytorch, mean, 1),
        Target("compiled over the fastest peer, geometric mean", over_all, mean, at_least=3),
        Target("compiled over the fastest peer, worst row", over_all, min, at_least=1.8),
        Target("eager over PyTorch eager, worst row", eager, min, at_least=1),
        Target("first call as a share of JAX's, empty cache, worst row", cold, max, at_most=1),
        Target("first call as a share of JAX's, warm cache, worst row", warm, max, at_most=0.5),
        Target("time at ten times the points, worst main row", time_growth, max, at_most=11),
        Target("memory at ten times the points, worst main row", memory_growth, max, at_most=2),
    ]


SUITE = Suite(
    name="derivatives",
    title="Derivative steps",
    rows=list(PROBLEMS),
    systems=[
        System("proa", _proa_compiled),
        System("proa-warm", _proa_compiled, timed=False),
        System("proa-10x", partial(_proa_compiled, copies=10), rows=list(MAIN_PROBLEMS)),
        System("proa-eager", partial(_eager, "proa")),
        System("pytorch", partial(_eager, "torch")),
        System(
            "torch-compile",
            _torch_compiled,
            # A flattened step cannot fill `.grad`, or carry an optimizer's state.
            rows=[row for row, problem in PROBLEMS.items() if not problem.boundary_points],
            slow=True,
        ),
        System("jax-reverse", partial(_jax, "reverse")),
        System("jax-forward", partial(_jax, "forward")),
        SGEMM,
    ],
    subjects=["proa", "proa-eager"],
    peers=[*_USUAL_PEERS, "torch-compile"],
    targets=_targets,
    tables=_tables,
)
