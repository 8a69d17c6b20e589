"""Statistics and distances."""

from __future__ import annotations

import math
from typing import NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import _reductions
from proa.functions._arguments import (
    Dims,
    as_float,
    as_scalar,
    cast_to,
    check_choice,
    check_float,
    check_matrices,
    surely_differ,
    widened,
    zeros_of,
)
from proa.functions._arithmetic import clamp
from proa.functions._calls import library_function
from proa.functions._movement import with_ndim
from proa.functions._reductions import mean, norm, root
from proa.functions._shapes import squeeze
from proa.rules.dtypes import DType, int64

__all__ = [
    "aminmax",
    "cdist",
    "corrcoef",
    "count_nonzero",
    "cov",
    "dist",
    "histc",
    "nanmean",
    "nansum",
    "std_mean",
    "var_mean",
]

# For each of cdist's modes, the most points for which it subtracts instead of multiplying.
_MOST_SUBTRACTED = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}


class Bounds(NamedTuple):
    min: Tensor
    max: Tensor


@library_function
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Bounds:
    """`amin` and `amax`."""
    return Bounds(ops.amin(input, dim, keepdim), ops.amax(input, dim, keepdim))


@library_function
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """How many elements along `dim` are not zero."""
    return ops.sum(ops.ne(input, 0), dim)


@library_function
def nansum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum`, of the elements that are not NaN."""
    return _reductions.sum(ops.where(ops.isnan(input), False, input), dim, keepdim, dtype=dtype)


@library_function
def nanmean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`mean`, of the elements that are not NaN."""
    input = cast_to(input, dtype)
    check_float("input", input.dtype)
    count = ops.sum(input == input, dim, keepdim)
    return cast_to(nansum(widened(input), dim, keepdim) / count, input.dtype)


@library_function
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    variance = _reductions.var(input, dim, unbiased, keepdim, correction=correction)
    return variance, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@library_function
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    variance, average = var_mean(widened(input), dim, unbiased, keepdim, correction=correction)
    return cast_to(root(variance, 2), input.dtype), cast_to(average, input.dtype)


@library_function
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances of the rows. Columns count `fweights` times, and weigh `aweights`."""
    if input.ndim > 2:
        raise ShapeError(
            f"input must have at most 2 dimensions, but has shape {tuple(input.shape)}"
        )
    rows = with_ndim(as_float(input), 2)
    values = widened(rows)
    weights = ones = ops.full(rows.shape[1:], 1, values.dtype)
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is None:
            continue
        if surely_differ(given.shape, ones.shape):
            raise ShapeError(
                f"{name} must have shape {tuple(ones.shape)}, not {tuple(given.shape)}"
            )
        given = ops.checked(given, given >= 0, f"{name} must not be negative")
        weights = weights * cast_to(given, values.dtype)
    total = ops.sum(weights)
    centred = values - ops.sum(values * weights, 1, True) / total
    lost = 1 if aweights is None else ops.sum(weights * cast_to(aweights, values.dtype)) / total
    products = ops.matmul(centred, ops.transpose(centred * weights, 0, 1))
    return cast_to(squeeze(products / ops.clamp_min(total - correction * lost, 0)), rows.dtype)


@library_function
def corrcoef(input: Tensor) -> Tensor:
    """The correlation coefficients of the rows."""
    covariances = cov(input)
    if covariances.ndim == 0:
        return covariances / covariances
    deviations = ops.sqrt(ops.diagonal(covariances))
    return clamp(covariances / ops.unsqueeze(deviations, 1) / deviations, -1, 1)


@library_function
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [min, max], or of their own range."""
    check_float("input", input.dtype)
    if bins <= 0 or not -math.inf < min <= max < math.inf:
        raise ValueError(f"[{min}, {max}] cannot be cut into {bins} bins")
    values = widened(ops.reshape(ops.detach(input), -1))
    low, high = as_scalar(min, values.dtype), as_scalar(max, values.dtype)
    if min == max:
        low, high = -ops.peak(-values), ops.peak(values)
        low = ops.checked(low, ops.isfinite(values), "the elements' own range must be finite")
        low, high = ops.where(low == high, low - 1, low), ops.where(low == high, high + 1, high)
    is_inside = (values >= low) & (values <= high)
    places = ops.cast(ops.where(is_inside, (values - low) * bins / (high - low), 0), int64)
    counts = ops.scatter_add(
        zeros_of((bins,), int64), 0, clamp(places, 0, bins - 1), ops.cast(is_inside, int64)
    )
    return ops.cast(counts, input.dtype)


@library_function
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return norm(ops.sub(input, other), p)


@library_function
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm of the difference of each row of `x1` and each row of `x2`."""
    check_choice("compute_mode", compute_mode, _MOST_SUBTRACTED)
    check_matrices(x1)
    check_matrices(x2)
    check_float("x1", x1.dtype)
    if surely_differ(x1.shape[-1:], x2.shape[-1:]):
        raise ShapeError(f"the rows of {tuple(x1.shape)} and {tuple(x2.shape)} differ in length")
    if not p >= 0:
        raise ValueError(f"p must not be negative, but is {p}")
    points = [size if isinstance(size, int) else 0 for size in (x1.shape[-2], x2.shape[-2])]
    if p != 2 or max(points) <= _MOST_SUBTRACTED[compute_mode]:
        return norm(ops.unsqueeze(x1, -2) - ops.unsqueeze(x2, -3), p, -1)
    a, b = widened(x1), widened(x2)
    left, right = ops.sum(a * a, -1, True), ops.sum(b * b, -1, True)
    left = ops.cat([-2 * a, left, ops.full(left.shape, 1, a.dtype)], -1)
    right = ops.cat([b, ops.full(right.shape, 1, b.dtype), right], -1)
    squares = ops.matmul(left, ops.transpose(right, -1, -2))
    return cast_to(root(ops.clamp_min(squares, 0), 2), x1.dtype)
