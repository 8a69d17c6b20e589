"""Layer norm and RMS norm, as they are spelled in simpler ops."""

from __future__ import annotations

import math
from typing import cast

from proa import ir
from proa.ir import OpDesc, Shape, Value, ops
from proa.transforms._fitting import reshaped
from proa.transforms._inference._matching import Matcher, Pattern, Product, both_orders, is_close
from proa.transforms._patterns import Selector, made_by


def _averaged(value: Value, match: Matcher) -> tuple[Value, Shape] | None:
    """What `value` is the mean of, and the trailing sizes that the mean is taken over."""
    value, scale = match.unscaled(value)
    op = made_by(value, "mean") or made_by(value, "sum")
    if op is None or not op.descriptor.keepdim or op.operands[0].dtype is not value.dtype:
        return None
    (source,), dims = op.operands, sorted(op.descriptor.dim)
    shape = source.shape[source.ndim - len(dims) :]
    if not dims or dims[0] != source.ndim - len(dims) or not ir.is_concrete(shape):
        return None
    count = math.prod(cast("tuple[int, ...]", shape)) if op.type == "sum" else 1
    return (source, shape) if is_close(scale * count, 1, value.dtype) else None


def _uncentered(value: Value, shape: Shape, match: Matcher) -> Value | None:
    """The x in `x - mean(x)`."""
    op = made_by(value, "sub")
    return (
        op.operands[0] if op and _averaged(op.operands[1], match) == (op.inputs[0], shape) else None
    )


def _spread(product: Product, match: Matcher) -> tuple[Value, Shape, float] | None:
    """Takes `1 / sqrt(mean(x * x) + eps)` out of the product, and gives x, the sizes and eps."""
    for radicand in product.with_power(-0.5) if product.coefficient == 1 else ():
        terms = match.beside_number(made_by(radicand, "add"))
        if terms and terms[1] >= 0 and (mean := _averaged(terms[0], match)):
            squares = match.factors(mean[0])
            if squares.coefficient == 1 and list(squares.powers.values()) == [2]:
                del product.powers[radicand]
                return next(iter(squares.powers)), mean[1], terms[1]
    return None


def _per_feature(value: Value, x: Value, shape: Shape) -> Value | None:
    """`value` as a norm's weight or bias."""
    fits = value.shape == (1,) * (value.ndim - len(shape)) + shape
    return reshaped(value, shape) if fits and value.dtype is x.dtype else None


def _weights(product: Product, x: Value, shape: Shape) -> list[Value | None]:
    """The weight that the product is, or [None] if it is 1. Empty if it is anything else."""
    if list(product.powers.values()) != [1]:
        return [] if product.powers else [None]
    weight = _per_feature(next(iter(product.powers)), x, shape)
    return [weight] if weight else []


def _norm(op: OpDesc, match: Matcher) -> Value | None:
    product = match.factors(op.outputs[0])
    if (spread := _spread(product, match)) is None:
        return None
    x, shape, eps = spread
    for weight in _weights(product, x, shape) if product.powers.pop(x, 0) == 1 else ():
        if source := _uncentered(x, shape, match):
            return ops.layer_norm(source, shape, weight, None, eps)
        return ops.rms_norm(x, shape, weight, eps)
    return None


def _distributed_norm(op: OpDesc, match: Matcher) -> Value | None:
    """TensorFlow's `x * scale + (bias - mean(x) * scale)`."""
    for scaled, rest in both_orders(op):
        shift = match.sole(rest, "sub")
        for x, scale in both_orders(shift and match.sole(scaled, "mul")):
            assert shift is not None
            product, (offset, moved) = match.factors(scale), shift.operands
            if (spread := _spread(product, match)) is None:
                continue
            centered, shape, eps = spread
            means = [a for a, b in both_orders(match.sole(moved, "mul")) if b is scale]
            if not means or _averaged(means[0], match) != (x, shape):
                continue
            bias = _per_feature(offset, x, shape)
            for weight in _weights(product, x, shape):
                if bias and _uncentered(centered, shape, match) is x:
                    return ops.layer_norm(x, shape, weight, bias, eps)
    return None


def _affine_norm(op: OpDesc, match: Matcher) -> Value | None:
    """Gives a norm the weight or the bias that follows it."""
    position = 1 if op.type == "mul" else 2
    for normal, other in both_orders(op):
        norm = match.sole(normal, "layer_norm", "rms_norm")
        if norm is None or position >= len(norm.inputs) or any(norm.inputs[position:]):
            continue
        if operand := _per_feature(other, normal, norm.descriptor.normalized_shape):
            inputs = list(norm.inputs)
            inputs[position] = operand
            if all(x is None or x.dtype is normal.dtype for x in inputs):
                return ir.make(inputs, norm.descriptor)[0]
    return None


PATTERNS: list[tuple[Selector, Pattern]] = [
    ("mul", _norm),
    ("div", _norm),
    ("add", _distributed_norm),
    ("mul", _affine_norm),
    ("add", _affine_norm),
]
