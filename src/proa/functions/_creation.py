"""Tensors made from sizes and numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Dims,
    Operand,
    as_number,
    as_scalar,
    cast_to,
    dtype_or,
    replaced,
    spread,
    surely_equal,
)
from proa.functions._calls import library_function
from proa.functions._data import number_dtype, placed, tensor
from proa.functions._devices import Device
from proa.rules.dtypes import DType, float64, int64

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def uninitialised(size: Sequence[int], dtype: DType) -> Tensor:
    if _C.recorder_for(None) or _C.chosen_device():
        return ops.full(size, 0, dtype)
    return _C.empty(size, dtype)


def _filled(size: Sequence[int], value: Operand, dtype: DType) -> Tensor:
    if isinstance(value, int | float):
        return ops.full(size, value, dtype)
    return ops.clone(ops.expand(ops.detach(as_scalar(value, dtype)), size))


@library_function
def empty(
    *size: Dims, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor whose elements are yet to be written."""
    result = uninitialised(spread(size), dtype or _C.get_default_dtype())
    return placed(result, device, requires_grad)


@library_function
def zeros(
    *size: Dims, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros."""
    return placed(ops.full(spread(size), 0, dtype or _C.get_default_dtype()), device, requires_grad)


@library_function
def ones(
    *size: Dims, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones."""
    return placed(ops.full(spread(size), 1, dtype or _C.get_default_dtype()), device, requires_grad)


@library_function
def full(
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor filled with one number, whose kind (bool, int or float) gives the dtype."""
    if dtype is None and isinstance(fill_value, Tensor):
        is_float = fill_value.dtype.is_floating_point
        dtype = _C.get_default_dtype() if is_float else fill_value.dtype
    dtype = dtype or number_dtype(type(as_number(fill_value))) or int64
    return placed(_filled(size, fill_value, dtype), device, requires_grad)


@library_function
def empty_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """`empty`, with the shape and dtype of `input`."""
    return placed(uninitialised(input.shape, dtype or input.dtype), device, requires_grad)


@library_function
def zeros_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """`zeros`, with the shape and dtype of `input`."""
    return placed(ops.full(input.shape, 0, dtype or input.dtype), device, requires_grad)


@library_function
def ones_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """`ones`, with the shape and dtype of `input`."""
    return placed(ops.full(input.shape, 1, dtype or input.dtype), device, requires_grad)


@library_function
def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with the shape and dtype of `input`."""
    return placed(_filled(input.shape, fill_value, dtype or input.dtype), device, requires_grad)


@library_function
def new_empty(
    input: Tensor,
    *size: Dims,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`empty`, with this tensor's dtype."""
    return placed(uninitialised(spread(size), dtype or input.dtype), device, requires_grad)


@library_function
def new_zeros(
    input: Tensor,
    *size: Dims,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`zeros`, with this tensor's dtype."""
    return placed(ops.full(spread(size), 0, dtype or input.dtype), device, requires_grad)


@library_function
def new_ones(
    input: Tensor,
    *size: Dims,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`ones`, with this tensor's dtype."""
    return placed(ops.full(spread(size), 1, dtype or input.dtype), device, requires_grad)


@library_function
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with this tensor's dtype."""
    return placed(_filled(size, fill_value, dtype or input.dtype), device, requires_grad)


@library_function
def new_tensor(
    input: Tensor,
    data: object,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`tensor`, with this tensor's dtype."""
    device = device or input.device
    return tensor(data, dtype=dtype or input.dtype, device=device, requires_grad=requires_grad)


@library_function
def arange(
    start: Operand | None = None,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to `end`, `step` apart. One number alone is the end."""
    if end is None:
        start, end = 0, start
    bounds = [0 if start is None else start, end, step]
    if _are_recorded_integers(bounds):
        begin, stop, gap = (as_scalar(bound, int64) for bound in bounds)
        count: Any = -((begin - stop) // gap)
        counted = ops.iota(count) * gap + begin
        return placed(cast_to(counted, dtype_or(dtype, int64)), device, requires_grad)
    first, last, stride = map(as_number, bounds)
    if surely_equal(stride, 0):
        raise ValueError("step must not be zero")
    distance = last - first
    is_float = isinstance(distance, float) or isinstance(stride, float)
    if isinstance(distance * stride, int | float) and not 0 <= distance / stride < math.inf:
        raise ValueError(f"steps of {stride} do not lead from {first} to {last}")
    if is_float:
        result = ops.cast(ops.iota(math.ceil(distance / stride)), float64)
    else:
        result = ops.iota((distance + stride - (1 if stride > 0 else -1)) // stride)
    if not surely_equal(stride, 1):
        result = ops.mul(result, stride)
    if not surely_equal(first, 0):
        result = ops.add(result, first)
    dtype = dtype_or(dtype, _C.get_default_dtype() if is_float else int64)
    return placed(cast_to(result, dtype), device, requires_grad)


def _are_recorded_integers(bounds: Sequence[object]) -> bool:
    """Whether only a run of the program can tell these bounds, and none of them is a float."""
    tensors = [x for x in bounds if isinstance(x, Tensor)]
    if not tensors or _C.recorder_for(tensors) is None:
        return False
    is_float = [x.dtype.is_floating_point for x in tensors] + [isinstance(x, float) for x in bounds]
    return not any(is_float)


@library_function
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers, from exactly `start` to exactly `end`."""
    first, last = (ops.detach(as_scalar(bound, float64)) for bound in (start, end))
    position = ops.iota(steps)
    gap = (last - first) / ops.clamp_min(ops.cast(steps - 1, float64), 1)
    remaining = ops.sub(steps - 1, position)
    result = ops.where(position <= remaining, first + gap * position, last - gap * remaining)
    return placed(cast_to(result, dtype or _C.get_default_dtype()), device, requires_grad)


@library_function
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers in `linspace(start, end, steps)`."""
    result = ops.pow(base, linspace(start, end, steps, dtype=float64))
    return placed(cast_to(result, dtype or _C.get_default_dtype()), device, requires_grad)


@library_function
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    on_diagonal = ops.unsqueeze(ops.iota(n), 1) == ops.iota(n if m is None else m)
    return placed(ops.cast(on_diagonal, dtype or _C.get_default_dtype()), device, requires_grad)


@library_function
def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Each vector, expanded along the others. With "xy" indexing the first two axes swap."""
    vectors: list[Tensor] = list(spread(tensors))  # type: ignore[arg-type]
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"indexing must be 'ij' or 'xy', but is {indexing!r}")
    if not vectors or any(vector.ndim > 1 for vector in vectors):
        raise ShapeError(f"expected vectors, but got shapes {[tuple(v.shape) for v in vectors]}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [math.prod(vectors[axis].shape) for axis in axes]
    return tuple(
        ops.expand(ops.reshape(vector, replaced((1,) * len(axes), axis, shape[axis])), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )
