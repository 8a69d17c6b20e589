"""Moves batch norms, and other constant scales and shifts, into the layer before them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from proa import ir
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.ir import OPS, OpDesc, Value, ops
from proa.transforms._fitting import padded, reshaped
from proa.transforms._folding import fill_of
from proa.transforms._inference._matching import MODEST, Matcher, Pattern, both_orders
from proa.transforms._patterns import Selector

_SAMPLE = 4096
_CONVOLUTIONS = ("conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d")


def _channel_axis(layer: OpDesc) -> int:
    is_planar = layer.type in _CONVOLUTIONS and layer.descriptor.layout.startswith("NC")
    return 1 if is_planar else layer.outputs[0].ndim - 1


class _Layer(NamedTuple):
    """`op`, with this weight and bias in place of its own."""

    op: OpDesc
    weight: Value
    bias: Value | None

    def per_channel(self, value: Value, match: Matcher) -> Value | None:
        """`value` as a vector, if it is a constant that varies along the channels alone."""
        (out,), axis = self.op.outputs, _channel_axis(self.op)
        if not match.is_constant(value) or value.ndim > out.ndim:
            return None
        shape = padded(value.shape, out.ndim)
        if any(size != 1 and (d, size) != (axis, out.shape[axis]) for d, size in enumerate(shape)):
            return None
        if value.dtype is not out.dtype and not value.weak:
            return None
        if (number := match.number(value)) is not None:
            return ops.full((out.shape[axis],), number, out.dtype) if abs(number) < MODEST else None
        return reshaped(value, (shape[axis],)) if shape[axis] == out.shape[axis] else None

    def shifted(self, shift: Value) -> _Layer:
        return self._replace(bias=ops.add(self.bias, shift) if self.bias else shift)

    def scaled(self, scale: Value, by: Callable[[Value, Value], Value] = ops.mul) -> _Layer:
        shape = self.weight.shape
        if self.op.type == "matmul":
            weight = by(self.weight, scale)
        elif self.op.type.startswith("conv_transpose"):
            groups = self.op.descriptor.groups
            grouped = ops.reshape(self.weight, (groups, shape[0] // groups, shape[1], -1))
            weight = ops.reshape(by(grouped, _spread(scale, (groups, 1, -1, 1))), shape)
        else:
            weight = by(self.weight, _spread(scale, (-1, *[1] * (len(shape) - 1))))
        return _Layer(self.op, weight, self.bias and by(self.bias, scale))

    def emit(self) -> Value:
        is_product = self.op.type == "matmul"
        inputs = [self.op.inputs[0], self.weight, *([] if is_product else [self.bias])]
        (result,) = ir.make(inputs, self.op.descriptor)
        if result.producer:  # a profile names the layer, not the last op that it took in
            result.producer.source = self.op.source
        return ops.add(result, self.bias) if is_product and self.bias else result


def _spread(vector: Value, shape: ir.Shape) -> Value:
    fill = fill_of(vector)
    return ops.reshape(vector, shape) if fill is None else ops.full((), fill, vector.dtype)


def _layer(value: Value, match: Matcher) -> _Layer | None:
    """The layer that gives `value`, if nothing else needs that or its constant weight."""
    for product, bias in both_orders(match.sole(value, "add")):
        found = _layer(product, match) if match.sole(product, "matmul") else None
        if found and (vector := found.per_channel(bias, match)):
            return found.shifted(vector)
    op = match.sole(value, "matmul", "linear", *_CONVOLUTIONS)
    if op is None or value.dtype.itemsize < 4 or not all(map(match.is_constant, op.inputs[1:])):
        return None
    _, weight, *biases = op.operands
    if not match.is_read_once(weight) or not ir.is_concrete(weight.shape) or 0 in weight.shape:
        return None
    if weight.dtype is not value.dtype or (op.type == "matmul" and weight.ndim != 2):
        return None
    return _Layer(op, weight, biases[0] if biases else None)


def _scale(op: OpDesc, match: Matcher) -> Value | None:
    for value, factor in both_orders(op) if op.type == "mul" else [op.operands]:
        if (layer := _layer(value, match)) and (scale := layer.per_channel(factor, match)):
            is_exact = _holds_integers(match.new.constants.get(layer.weight))
            return None if is_exact else layer.scaled(scale, OPS[op.type].make).emit()
    return None


def _holds_integers(weight: Tensor | None) -> bool:
    """A quantised layer's sums are exact, and must be to round as they should once scaled."""
    if weight is None:
        return False
    with paused():
        sample = weight.flatten()[:_SAMPLE]
        return bool((sample == sample.round()).all())


def _shift(op: OpDesc, match: Matcher) -> Value | None:
    for value, term in both_orders(op) if op.type == "add" else [op.operands]:
        if (layer := _layer(value, match)) and (shift := layer.per_channel(term, match)):
            return layer.shifted(shift if op.type == "add" else ops.neg(shift)).emit()
    return None


def _batch_norm(op: OpDesc, match: Matcher) -> Value | None:
    if (layer := _layer(op.operands[0], match)) is None:
        return None
    offset, scale, shift = (layer.per_channel(value, match) for value in op.operands[1:])
    if offset is None or scale is None or shift is None:
        return None
    return layer.shifted(offset).scaled(scale).shifted(shift).emit()


PATTERNS: list[tuple[Selector, Pattern]] = [
    ("mul", _scale),
    ("div", _scale),
    ("add", _shift),
    ("sub", _shift),
    ("rescale", _batch_norm),
]
