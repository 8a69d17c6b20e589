"""Chooses between forward and reverse mode for each `grad` op."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeAlias

from proa import _debug
from proa.ir import OPS, RUNTIME_OPS, OpDesc, Program, Shape, SourceLine, Value, ops
from proa.transforms._forward._lifting import Lifter
from proa.transforms._forward._rows import column_shape
from proa.transforms._forward._streams import StreamEmitter, StreamPlan
from proa.transforms._reverse import GradInputs
from proa.transforms._rewriter import without_dead_code
from proa.transforms._tape import Tape, ancestors, carriers

Mode: TypeAlias = Literal["forward", "reverse"]

_MAX_COLUMNS = 128
_SURELY_COLUMNS = 4  # a longer last axis may be a side of a grid
_TYPICAL_SIZE = 1024  # stands in for a symbolic size
_ELEMENTWISE_WORK = 4  # per element, in multiply-adds
# Differentiating a gradient costs more than computing it: its products vary on both sides.
_NESTING_GROWTH = 1.25


class Choice(NamedTuple):
    source: SourceLine | None
    mode: Mode
    reason: str


_watcher: ContextVar[tuple[Mode | None, list[Choice]] | None] = ContextVar("watcher", default=None)


@contextmanager
def choosing(mode: Mode | None = None) -> Iterator[list[Choice]]:
    """For tests: lists the choice for each `grad` op, and takes `mode` wherever it is valid."""
    choices: list[Choice] = []
    token = _watcher.set((mode, choices))
    try:
        yield choices
    finally:
        _watcher.reset(token)


def forward_where_cheaper(program: Program) -> Program:
    """The program, which holds no `call`, with only the `grad` ops that reverse mode suits."""
    forced, choices = _watcher.get() or (None, [])
    grads = [op for op in program.ops if op.type == "grad"]
    targets = {op: GradInputs.of(op).targets for op in grads}
    columns = {t: _columns(t, _SURELY_COLUMNS) for listed in targets.values() for t in listed}
    reasons = dict.fromkeys(grads, "forced") if forced == "reverse" else _unfit_targets(targets)
    reasons |= _past_control_flow(program, grads)
    if custom := {op for op in program.ops if op.type == "custom_gradient"}:
        reasons |= _coming_through(custom, grads, "a Function or a hook")
    result = program
    while chosen := dict.fromkeys(op for op in grads if op not in reasons):
        if len(chosen) == 1 and not forced:
            reasons.update(dict.fromkeys(chosen, "a single gradient is cheapest in reverse"))
            break
        # Lifting opens composites, so it starts afresh whenever an op drops out.
        lifter = Lifter(program, chosen, columns)
        lifted = without_dead_code(lifter.run())
        if lifter.obstacles:
            # What does not work as a grid of single numbers may yet work as rows of coordinates.
            settled = {t for op in chosen if op not in lifter.obstacles for t in targets[op]}
            unsettled = {t for op in lifter.obstacles for t in targets[op]} - settled
            wider = {target: _columns(target, _MAX_COLUMNS) for target in unsettled}
            if wider.items() <= columns.items():
                reasons.update(lifter.obstacles)
            columns.update(wider)
            continue
        plan = StreamPlan(lifted, lifter.rows)
        if not forced and (dearer := _dearer_forwards(program, list(chosen), lifter, plan)):
            reasons.update(dict.fromkeys(dearer, "estimated to be cheaper"))
            continue
        result = without_dead_code(StreamEmitter(lifted, plan, lifter.scalars).run())
        break
    made = [
        Choice(op.source, "reverse", reasons[op])
        if op in reasons
        else Choice(op.source, "forward", "forced" if forced else "estimated to be cheaper")
        for op in grads
    ]
    choices += made
    if len(made) > 1:
        _debug.show(_debug.Level.TIMINGS, "modes of differentiation", lambda: _described(made))
    return result


def _described(choices: list[Choice]) -> str:
    return "\n".join(
        f"  {count} x {mode} at {source or 'an unknown line'}: {reason}"
        for (source, mode, reason), count in Counter(choices).items()
    )


def _columns(points: Value, most: int) -> int:
    """The coordinates of a point: the last axis if it is short, or else each element is a point."""
    size = points.shape[-1] if ops.product(points.shape[:-1]) != 1 else 1
    return size if isinstance(size, int) and 0 < size <= most else 1


def _past_control_flow(program: Program, grads: list[OpDesc]) -> dict[OpDesc, str]:
    """The ops that would have to look into blocks, or whose values a gradient in there may need."""
    control = {op for op in program.ops if op.type in RUNTIME_OPS}
    if not control:
        return {}
    if any(op.type == "grad" for each in control for block in each.blocks for op in block.walk()):
        return dict.fromkeys(grads, "a gradient is also taken inside control flow")
    return _coming_through(control, grads, "control flow")


def _coming_through(opaque: set[OpDesc], grads: list[OpDesc], what: str) -> dict[OpDesc, str]:
    return {
        op: f"its values come through {what}"
        for op in grads
        if opaque & ancestors(GradInputs.of(op).values, differentiably=True)
    }


def _unfit_targets(targets: dict[OpDesc, list[Value]]) -> dict[OpDesc, str]:
    """The ops whose targets are not batches of points, and why not."""
    upstream = ancestors([t for listed in targets.values() for t in listed], differentiably=True)
    feeding = {value for op in upstream for value in carriers(op)}
    reasons = {}
    for op, listed in targets.items():
        columns = [_columns(target, _MAX_COLUMNS) for target in listed]
        counts = set(map(ops.product, map(column_shape, listed, columns)))
        is_grid = len({target.shape for target in listed}) == 1
        if not is_grid and (len(counts) != 1 or sum(columns) > _MAX_COLUMNS):
            reasons[op] = f"its targets are not one batch of at most {_MAX_COLUMNS} columns"
        elif counts == {1}:
            reasons[op] = "its targets have a single row"
        elif not feeding.isdisjoint(listed):
            reasons[op] = "a gradient is also taken by a value that is computed from its target"
    return reasons


def _dearer_forwards(
    program: Program, chosen: list[OpDesc], lifter: Lifter, plan: StreamPlan
) -> list[OpDesc]:
    """The ops to leave to reverse mode. Those that differentiate by related points go together."""
    rows = lifter.rows
    families: dict[int, set[int]] = {c: {c} for found in rows.coordinates.values() for c in found}
    own: dict[OpDesc, int] = {}
    for op in chosen:
        values, _, targets = GradInputs.of(op)
        met = [c for v in [*targets, *values] for c in rows.of.get(lifter.replacement(v), ())]
        family = set().union(*(families[coordinate] for coordinate in met))
        families.update(dict.fromkeys(family, family))
        own[op] = met[0]
    names = {coordinate: min(family) for coordinate, family in families.items()}

    forward: dict[int, float] = dict.fromkeys(names.values(), 0)
    for value, streams in plan.streams.items():
        work = sum(_work(member.producer) for member in plan.steps[value].members)
        for partial in streams:
            forward[names[partial[0]]] += work

    reverse: dict[int, float] = dict.fromkeys(names.values(), 0)
    tape, nested, inner = Tape(program), dict[OpDesc, float](), set[OpDesc]()
    for op in chosen:
        values, _, targets = GradInputs.of(op)
        path = tape.between(values, targets)
        work = sum(
            nested[part] if part in nested else sum(map(_work, lifter.parts.get(part, ())))
            for part in path
        )
        reverse[names[own[op]]] += work
        nested[op] = _NESTING_GROWTH * work
        inner.update(path)
    # Only the outermost ones drop out, since those inside may yet be cheaper without them.
    dearer = [op for op in chosen if forward[names[own[op]]] >= reverse[names[own[op]]]]
    return [op for op in dearer if op not in inner] or dearer


def _work(op: OpDesc | None) -> float:
    if op is None or op.type not in OPS or OPS[op.type].kind == "view":
        return 0
    if op.type == "matmul":
        return _elements(op.outputs[0].shape + op.operands[0].shape[-1:])
    return _ELEMENTWISE_WORK * max(_elements(value.shape) for value in [*op.operands, *op.outputs])


def _elements(shape: Shape) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in shape)
