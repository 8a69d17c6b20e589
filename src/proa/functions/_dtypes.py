"""What there is to know about a dtype."""

from __future__ import annotations

import functools
import math

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError
from proa.autograd._recorder import paused
from proa.functions._calls import library_function
from proa.rules import dtypes
from proa.rules.dtypes import DType

__all__ = ["finfo", "iinfo", "promote_types", "result_type"]

_FRACTION_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


class _Limits:
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype.name
        self.bits = 8 * dtype.itemsize

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of the default one."""

    __module__ = "proa"

    def __init__(self, type: DType | None = None) -> None:
        dtype = _C.get_default_dtype() if type is None else type
        if dtype not in _FRACTION_BITS:
            raise DTypeError(f"finfo: {dtype!r} is not a floating-point dtype")
        super().__init__(dtype)
        fraction = _FRACTION_BITS[dtype]
        top_exponent = (1 << (self.bits - fraction - 2)) - 1
        self.eps = math.ldexp(1, -fraction)
        self.max = math.ldexp(2 - self.eps, top_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - top_exponent)
        self.resolution = 10.0 ** math.ceil(math.log10(self.eps))


class iinfo(_Limits):
    """The limits of an integer dtype."""

    __module__ = "proa"

    def __init__(self, type: DType) -> None:
        if not isinstance(type, DType) or type.is_floating_point or type is dtypes.bool_:
            raise DTypeError(f"iinfo: {type!r} is not an integer dtype")
        super().__init__(type)
        self.min = -(1 << (self.bits - 1)) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1


@library_function
def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype of the sum of two tensors of these dtypes."""
    return _promoted(type1, type2)


@library_function
def result_type(tensor: Tensor | float, other: Tensor | float) -> DType:
    """The dtype of `tensor + other`."""
    with paused():
        first, second = (
            ops.full((0,) * min(x.ndim, 1), 0, x.dtype) if isinstance(x, Tensor) else x
            for x in (tensor, other)
        )
        return ops.add(first, second).dtype


@functools.cache
def _promoted(first: DType, second: DType) -> DType:
    with paused():
        return ops.add(_C.empty((0,), first), _C.empty((0,), second)).dtype
