"""Small pieces of program that fit a value to a type, and cost nothing where it already fits."""

from __future__ import annotations

from proa import ir
from proa.ir import Shape, TensorType, Value, ops
from proa.rules.dtypes import DType


def as_tensor(value: Value, dtype: DType) -> Value:
    """`value` in `dtype`, and no longer a number."""
    is_ready = value.dtype is dtype and not value.weak and value.number is None
    return value if is_ready else ops.cast(value, dtype)


def broadcast_to(value: Value, type_: TensorType) -> Value:
    value = as_tensor(value, type_.dtype)
    return value if value.shape == type_.shape else ops.expand(value, type_.shape)


def distinct(value: Value) -> Value:
    """A value of its own, so that a gradient by it is not one by `value`'s other uses."""
    if not value.dtype.is_floating_point or value.weak:
        return value
    return ir.stack_sum(value.dtype, value) if ir.is_stack(value) else ops.clone(value)


def zeros_of(type_: TensorType) -> Value:
    return ir.stack_sum(type_.dtype) if ir.is_stack(type_) else ops.zeros_like(Value(*type_))


def added(left: Value, right: Value) -> Value:
    return ir.stack_sum(left.dtype, left, right) if ir.is_stack(left) else ops.add(left, right)


def reshaped(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else ops.reshape(value, shape)


def padded(shape: Shape, ndim: int) -> Shape:
    """`shape` with the leading ones that broadcasting would add."""
    return (1,) * (ndim - len(shape)) + shape


def plainly_expands(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` along the same axes whatever the symbols are."""
    return shape == target or (
        len(shape) <= len(target)
        and all(a in (1, b) for a, b in zip(reversed(shape), reversed(target), strict=False))
    )


def summed_to(value: Value, shape: Shape) -> Value:
    """Undoes a broadcast. Only what depends on a symbol's value is left to `sum_to_shape`."""
    if value.shape == shape:
        return value
    if not plainly_expands(shape, value.shape):
        return ops.sum_to_shape(value, shape)
    axes = tuple(d for d, size in enumerate(padded(shape, value.ndim)) if size != value.shape[d])
    return reshaped(ops.sum(value, axes, len(shape) == value.ndim) if axes else value, shape)
