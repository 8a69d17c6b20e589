"""Running extremes and sums, differences and integrals along a dimension."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Operand,
    as_float,
    cast_to,
    check_float,
    surely_differ,
    widened,
    wrap_dim,
)
from proa.functions._calls import alias, library_function
from proa.functions._movement import line_of, with_ndim
from proa.functions._reductions import Extremes, cumsum
from proa.rules.dtypes import bool_

__all__ = [
    "cummax",
    "cummin",
    "cumulative_trapezoid",
    "diff",
    "logcumsumexp",
    "trapezoid",
    "trapz",
]


@library_function
def cummax(input: Tensor, dim: int) -> Extremes:
    """The largest element so far along `dim`, and the last index that has it."""
    indices = ops.running_extreme(input, dim, True)
    return Extremes(ops.gather(input, dim, indices), indices)


@library_function
def cummin(input: Tensor, dim: int) -> Extremes:
    """The smallest element so far along `dim`, and the last index that has it."""
    indices = ops.running_extreme(input, dim, False)
    return Extremes(ops.gather(input, dim, indices), indices)


@library_function
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    check_float("input", input.dtype)
    dim, values = wrap_dim(dim, input.ndim), with_ndim(widened(input), 1)
    # Each sum is kept relative to the largest element so far. An infinite one is the result.
    peaks = cummax(ops.detach(values), dim).values
    is_finite = ops.isfinite(peaks)
    before, after = _neighbours(peaks, dim)
    rescale = ops.where(ops.isfinite(after), ops.exp(before - after), 0)
    sums = ops.linear_scan(rescale, ops.exp(ops.where(is_finite, values - peaks, 0)), dim)
    return cast_to(ops.reshape(peaks + ops.log(sums), input.shape), input.dtype)


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last along `dim`, and all but the first."""
    before = ops.slice(input, dim, 0, -1)
    return before, ops.slice(input, dim, 1, input.shape[dim])


@library_function
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element along `dim` less the one before it, `n` times over."""
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    if n == 0:
        return ops.clone(input)
    parts = [part for part in (prepend, input, append) if part is not None]
    result = ops.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(n):
        before, after = _neighbours(result, dim)
        result = after ^ before if result.dtype is bool_ else after - before
    return result


def _trapezoids(y: Tensor, x: Tensor | None, dx: Operand | None, dim: int) -> tuple[Tensor, int]:
    """Their areas, and the dim along which they lie, counted from the end."""
    if x is not None and dx is not None:
        raise TypeError("takes x or dx, but not both")
    dim = wrap_dim(dim, y.ndim) - y.ndim
    before, after = _neighbours(as_float(y), dim)
    if x is None:
        return (before + after) * (0.5 if dx is None else dx / 2), dim
    points = line_of(x, y.ndim, dim + y.ndim) if x.ndim == 1 else with_ndim(x, y.ndim)
    if surely_differ([points.shape[dim]], [y.shape[dim]]):
        raise ShapeError(f"x {tuple(x.shape)} needs a point for each of y {tuple(y.shape)}")
    return (before + after) * (diff(points, dim=dim) / 2), dim


@library_function
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1
) -> Tensor:
    """The integral of `y` along `dim` by the trapezoidal rule: at the points `x`, or `dx` apart."""
    return ops.sum(*_trapezoids(y, x, dx, dim))


@library_function
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid`, up to each point but the first."""
    return cumsum(*_trapezoids(y, x, dx, dim))


trapz = alias("trapz", trapezoid)
