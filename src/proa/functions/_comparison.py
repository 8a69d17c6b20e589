"""Whether tensors are equal, or nearly so."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import _reductions
from proa.functions._arguments import cast_to, widened
from proa.functions._calls import alias, library_function
from proa.rules.dtypes import float64

__all__ = [
    "allclose",
    "equal",
    "greater",
    "greater_equal",
    "isclose",
    "less",
    "less_equal",
    "not_equal",
]


@library_function
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`. Infinities must be equal."""
    if rtol < 0 or atol < 0:
        raise ValueError(f"rtol and atol must not be negative, but are {rtol} and {atol}")
    a, b = (
        widened(ops.detach(x)) if x.dtype.is_floating_point else cast_to(x, float64)
        for x in (input, other)
    )
    distance = ops.abs(a - b)
    close = (a == b) | (ops.isfinite(distance) & (distance <= atol + rtol * ops.abs(b)))
    return close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else close


@library_function
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(_reductions.all(isclose(input, other, rtol, atol, equal_nan)).item())


@library_function
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(_reductions.all(ops.eq(input, other)).item())


@library_function
def contains(input: Tensor, element: Tensor | float) -> bool:
    """`element in input`."""
    return bool(_reductions.any(ops.eq(input, element)).item())


greater = alias("greater", ops.gt)
greater_equal = alias("greater_equal", ops.ge)
less = alias("less", ops.lt)
less_equal = alias("less_equal", ops.le)
not_equal = alias("not_equal", ops.ne)
