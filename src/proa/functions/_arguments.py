"""Small checks and conversions of arguments. Any size here may be symbolic, and so not an int."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._C import wrap_dim as wrap_dim
from proa._errors import DTypeError, ShapeError
from proa._size import OpenSize
from proa.rules.dtypes import DType, compute_dtype

Dims = int | Sequence[int]
Operand = Tensor | float


def spread(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    """The sizes of `f(2, 3)` or of `f((2, 3))`."""
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes


def as_tuple(dims: Dims) -> tuple[int, ...]:
    return spread((dims,))


def wrap_dims(dims: Dims, ndim: int) -> list[int]:
    return list(_C.wrap_dims(dims, ndim))


def replaced(shape: Sequence[int], dim: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def surely_equal(a: object, b: object) -> bool:
    try:
        return bool(a == b)
    except TypeError:  # undecidable until the program runs
        return False


def surely_differ(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes differ, whatever their symbolic sizes turn out to be."""
    try:
        return tuple(a) != tuple(b)
    except TypeError:
        pairs = zip(a, b, strict=False)
        return len(a) != len(b) or any(type(x) is type(y) is int and x != y for x, y in pairs)


def check_ndim(name: str, tensor: Tensor, ndim: int) -> None:
    if tensor.ndim != ndim:
        raise ShapeError(f"{name} must be {ndim}-d, but has shape {tuple(tensor.shape)}")


def check_matrices(tensor: Tensor) -> None:
    if tensor.ndim < 2:
        raise ShapeError(f"a tensor of shape {tuple(tensor.shape)} holds no matrices")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_float(name: str, dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} must be floating point, but is {dtype.name}")


def dtype_or(dtype: DType | None, default: DType) -> DType:
    if dtype is None:
        return default
    if not isinstance(dtype, DType):
        raise TypeError(f"dtype must be a proa.dtype, not {dtype!r}")
    return dtype


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def as_number(value: Any) -> Any:
    """The Python number in a NumPy scalar or one-element tensor. A symbolic size is kept."""
    if hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, (int, float, OpenSize)):
        raise TypeError(f"expected a real number, not {type(value).__name__}")
    return value


def as_scalar(value: Operand, dtype: DType) -> Tensor:
    """A 0-d tensor of `dtype`. A number that it cannot hold is an error."""
    if isinstance(value, Tensor):
        check_ndim("the value", value, 0)
        return cast_to(value, dtype)
    number = as_number(value)
    return (
        ops.full((), number, dtype) if isinstance(number, (int, float)) else ops.cast(number, dtype)
    )


def cast_to(input: Tensor, dtype: DType | None) -> Tensor:
    return input if dtype is None or input.dtype is dtype else ops.cast(input, dtype)


def as_float(input: Tensor) -> Tensor:
    return input if input.dtype.is_floating_point else ops.cast(input, _C.get_default_dtype())


def widened(input: Tensor) -> Tensor:
    return cast_to(input, compute_dtype(input.dtype))


def first_of(first: Operand, second: Operand) -> Tensor:
    """`first`, with the shape and dtype of its sum with `second`."""
    return ops.where(True, first, second)  # type: ignore[arg-type]


def zeros_of(shape: Sequence[int], dtype: DType) -> Tensor:
    """Zeros that take no memory, and so cannot be written to."""
    return ops.expand(ops.full((), 0, dtype), shape)


def may_need_gradient(*tensors: Tensor) -> bool:
    """A program may be differentiated after it is recorded, whatever its values required."""
    if _C.recorder_for(tensors):
        return True
    return _C.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
