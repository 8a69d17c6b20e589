"""Reverse mode: walks a program backwards, appending each op's `backward` formulas."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from proa import ir
from proa.ir import OPS, OpDesc, Value, gradient_inputs, ops
from proa.transforms._control_gradients import ByPosition, control_gradients, deferred_gradients
from proa.transforms._custom import HookedValues, custom_gradients
from proa.transforms._fitting import added, as_tensor, broadcast_to, summed_to
from proa.transforms._tape import Tape


class GradInputs(NamedTuple):
    """The three groups of a `grad` op's inputs."""

    values: list[Value]
    cotangents: list[Value]
    targets: list[Value]

    @staticmethod
    def of(op: OpDesc, replacement: Callable[[Value], Value] | None = None) -> GradInputs:
        count = op.descriptor.outputs
        inputs = list(map(replacement, op.operands)) if replacement else op.operands
        return GradInputs(inputs[:count], inputs[count : 2 * count], inputs[2 * count :])

    def emit(self) -> tuple[Value, ...]:
        inputs = (*self.values, *self.cotangents, *self.targets)
        return ir.emit(inputs, ir.GradDescriptor(len(self.values)), [t.type for t in self.targets])


def inner_gradients(listed: Iterable[OpDesc]) -> Iterator[tuple[list[Value], list[Value]]]:
    """The values and targets of each `grad`. Of one in a block, the operands that may be those."""
    for op in listed:
        if op.type == "grad":
            values, _, targets = GradInputs.of(op)
            yield values, targets
        for block in op.blocks:
            outer = dict(zip(block.inputs[::-1], op.operands[::-1], strict=False))
            for _, targets in inner_gradients(block.ops):
                yield op.operands, [outer[target] for target in targets if target in outer]


def reverse_gradients(builder: ir.Builder, tape: Tape, inputs: GradInputs) -> list[Value]:
    """Emits what a `grad` op with these inputs stands for."""
    values, cotangents, targets = inputs
    seeds = [(v, broadcast_to(c, v.type)) for v, c in zip(values, cotangents, strict=True)]
    found = _reached_gradients(builder, tape, seeds, targets)
    # Each is a value of its own, since it may be a target in turn.
    return [ops.clone(found[t]) if t in found else ops.zeros_like(t) for t in targets]


def _reached_gradients(
    builder: ir.Builder, tape: Tape, seeds: Sequence[tuple[Value, Value]], targets: Sequence[Value]
) -> dict[Value, Value]:
    path = tape.differentiable_between([value for value, _ in seeds], targets)
    active = {*targets, *(output for op in path for output in op.outputs)}
    return pull_back(builder, path, active, seeds, tape.defers)


def _gradients_in_block(
    builder: ir.Builder, seeds: Sequence[tuple[Value, Value]], targets: Sequence[Value]
) -> dict[Value, Value]:
    tape = Tape(builder.block)
    found = _reached_gradients(builder, tape, seeds, targets)
    tape.finish()
    return found


def pull_back(
    builder: ir.Builder,
    path: Sequence[OpDesc],
    active: Collection[Value],
    seeds: Iterable[tuple[Value, Value]],
    defers: bool = False,
) -> dict[Value, Value]:
    """The gradient of each `active` value that the seeded cotangents reach through `path`."""
    gradients: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value) -> None:
        gradient = as_tensor(summed_to(gradient, value.shape), value.dtype)
        earlier = gradients.get(value)
        gradients[value] = gradient if earlier is None else added(earlier, gradient)

    for value, cotangent in seeds:
        if value in active:
            accumulate(value, cotangent)
    asked_at, hooked = builder.source, HookedValues()
    for op in reversed(path):
        if gradients.keys().isdisjoint(op.outputs):
            continue
        builder.source = op.source or asked_at
        wanted = {i: x for i in gradient_inputs(op) if (x := op.inputs[i]) and x in active}
        given = {i: gradients[out] for i, out in enumerate(op.outputs) if out in gradients}
        found = _op_gradients(hooked.as_seen(op), given, list(wanted), defers)
        for position, gradient in found.items():
            if position in wanted:
                accumulate(wanted[position], gradient)
    builder.source = asked_at
    return gradients


def _op_gradients(op: OpDesc, given: ByPosition, wanted: list[int], defers: bool) -> ByPosition:
    if op.type in OPS:
        node = OPS[op.type].gradient
        assert node is not None
        upstream = [given.get(i) or ops.zeros(*out.type) for i, out in enumerate(op.outputs)]
        return dict(zip(wanted, node.gradients(op, upstream, wanted), strict=True))
    if op.type == "custom_gradient":
        return custom_gradients(op, given)
    if defers and op.blocks:
        return deferred_gradients(op, given, wanted)
    return control_gradients(op, given, wanted, _gradients_in_block)
