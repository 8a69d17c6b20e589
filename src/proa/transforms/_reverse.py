"""Reverse mode: walks a program backwards, appending each op's `backward` formulas."""

from __future__ import annotations

from collections.abc import Sequence

from proa import ir
from proa.ir import OPS, Value, gradient_inputs, ops
from proa.transforms._fitting import as_tensor, summed_to
from proa.transforms._tape import Tape


def reverse_gradients(
    builder: ir.Builder,
    tape: Tape,
    values: Sequence[Value],
    cotangents: Sequence[Value],
    targets: Sequence[Value],
) -> dict[Value, Value]:
    """The gradient of each target that `values` depend on."""
    path = tape.differentiable_between(values, targets)
    active = {*targets, *(output for op in path for output in op.outputs)}
    gradients: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value) -> None:
        gradient = as_tensor(summed_to(gradient, value.shape), value.dtype)
        earlier = gradients.get(value)
        gradients[value] = gradient if earlier is None else ops.add(earlier, gradient)

    for value, cotangent in zip(values, cotangents, strict=True):
        if value in active:
            accumulate(value, cotangent)
    asked_at = builder.source
    for op in reversed(path):
        if gradients.keys().isdisjoint(op.outputs):
            continue
        builder.source = op.source or asked_at
        node = OPS[op.type].gradient
        assert node is not None
        upstream = [gradients.get(out) or ops.zeros(out.shape, out.dtype) for out in op.outputs]
        for position in gradient_inputs(op):
            operand = op.inputs[position]
            if operand is not None and operand in active:
                accumulate(operand, node.gradient(op, upstream, position))
    builder.source = asked_at
    return {target: gradients[target] for target in targets if target in gradients}
