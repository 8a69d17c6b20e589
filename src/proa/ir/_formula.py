"""The built-in functions of the formula language, on values and symbolic sizes."""

from __future__ import annotations

import math
from typing import Any

from proa._C import get_default_dtype as default_dtype
from proa._errors import DTypeError, ShapeError
from proa.ir._program import Number, TensorType, Value, literal
from proa.ir._sizes import Shape, Size, SymbolicSize, broadcast_size, may_equal, size_max, size_min
from proa.rules.dtypes import DType, compute_dtype, is_float

__all__ = [
    "DTypeError",
    "ShapeError",
    "broadcast_size",
    "compute_dtype",
    "contiguous_strides",
    "default_dtype",
    "dtype_of",
    "is_float",
    "is_number",
    "larger",
    "may_equal",
    "no_tensor",
    "number",
    "product",
    "sizes_of",
    "smaller",
    "wrap_number",
]


def product(sizes: Shape) -> Size:
    total: Size = math.prod(sizes)
    return total


def contiguous_strides(shape: Shape) -> Shape:
    strides: list[Size] = [1] * len(shape)
    for d in range(len(shape) - 1, 0, -1):
        strides[d - 1] = strides[d] * (1 if shape[d] == 0 else shape[d])
    return tuple(strides)


def smaller(a: Any, b: Any) -> Any:
    return size_min(a, b) if SymbolicSize in (type(a), type(b)) else min(a, b)


def larger(a: Any, b: Any) -> Any:
    return size_max(a, b) if SymbolicSize in (type(a), type(b)) else max(a, b)


def dtype_of(type_: TensorType) -> DType:
    return type_.dtype


def sizes_of(type_: TensorType) -> Shape:
    return type_.shape


def wrap_number(operand: Value | Number) -> Value:
    return operand if isinstance(operand, Value) else literal(operand)


def no_tensor() -> None:
    return None


def is_number(operand: Value) -> bool:
    return operand.weak and isinstance(operand.number, int | float)


def number(operand: Value) -> float:
    assert isinstance(operand.number, int | float)
    return float(operand.number)
