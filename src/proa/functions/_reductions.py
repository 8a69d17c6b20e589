"""Reductions and scans. A `dim` of None means every dimension."""

from __future__ import annotations

import builtins
import math
from typing import NamedTuple, overload

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import (
    Dims,
    as_float,
    as_tuple,
    cast_to,
    check_float,
    widened,
    wrap_dim,
    wrap_dims,
)
from proa.functions._calls import library_function
from proa.functions._decompositions import nuclear_norm
from proa.rules.dtypes import DType, float64, int64, uint8

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logsumexp",
    "max",
    "mean",
    "min",
    "norm",
    "prod",
    "softmax",
    "std",
    "sum",
    "var",
]


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


@library_function
def sum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum along `dim`. Integers and booleans give int64, unless `dtype` says otherwise."""
    if dtype is None:
        return ops.sum(input, dim, keepdim)
    return cast_to(ops.sum(cast_to(input, dtype), dim, keepdim), dtype)


@library_function
def mean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average along `dim`."""
    return ops.mean(input if dtype is None else cast_to(input, dtype), dim, keepdim)


@library_function
def prod(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along `dim`. Integers and booleans give int64, unless `dtype` says otherwise."""
    return cast_to(ops.prod(cast_to(input, dtype), dim, keepdim), dtype)


@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@library_function
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Extremes:
    """The largest element; those along `dim`, with indices; or the larger of two tensors."""
    return _extreme(input, dim, keepdim, other, largest=True)


@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@library_function
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Extremes:
    """The smallest element; those along `dim`, with indices; or the smaller of two tensors."""
    return _extreme(input, dim, keepdim, other, largest=False)


def _extreme(
    input: Tensor, dim: int | Tensor | None, keepdim: bool, other: Tensor | None, largest: bool
) -> Tensor | Extremes:
    if other is not None and dim is not None:
        raise TypeError("takes dim or other, but not both")
    second = dim if other is None else other
    if second is not None and not isinstance(second, Tensor):
        return Extremes(*ops.extreme_along(input, second, keepdim, largest))
    if keepdim:
        raise TypeError("keepdim needs a dim")
    if second is None:
        return ops.amax(input) if largest else ops.amin(input)
    return ops.maximum(input, second) if largest else ops.minimum(input, second)


@library_function
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    if dim is not None:
        return ops.argmax(input, dim, keepdim)
    return _kept(ops.argmax(ops.reshape(input, -1), 0), input, keepdim)


@library_function
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    if dim is not None:
        return ops.argmin(input, dim, keepdim)
    return _kept(ops.argmin(ops.reshape(input, -1), 0), input, keepdim)


def _kept(result: Tensor, input: Tensor, keepdim: bool) -> Tensor:
    return ops.reshape(result, (1,) * input.ndim) if keepdim else result


@library_function
def any(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element along `dim` is non-zero."""
    return _as_truth(_count(ops.ne(input, 0), dim, keepdim) != 0, input)


@library_function
def all(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element along `dim` is non-zero."""
    return _as_truth(_count(ops.eq(input, 0), dim, keepdim) == 0, input)


def _count(hits: Tensor, dim: Dims | None, keepdim: bool) -> Tensor:
    # For `any` and `all` alone, PyTorch reads an empty `dim` as no dimension.
    return hits if dim is not None and not as_tuple(dim) else ops.sum(hits, dim, keepdim)


def _as_truth(result: Tensor, input: Tensor) -> Tensor:
    return ops.cast(result, uint8) if input.dtype is uint8 else result


@library_function
def var(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance along `dim`: squared deviations over their count less `correction` (1)."""
    return cast_to(_variance(input, dim, unbiased, keepdim, correction), input.dtype)


@library_function
def std(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return cast_to(root(_variance(input, dim, unbiased, keepdim, correction), 2), input.dtype)


def _variance(
    input: Tensor, dim: Dims | None, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    check_float("input", input.dtype)
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    elif unbiased is not None:
        raise TypeError("takes unbiased or correction, but not both")
    values = widened(input)
    # Centred twice: the second mean takes out the rounding error of the first.
    values = values - ops.mean(ops.detach(values), dim, True)
    squares = ops.sum(ops.square(values - ops.mean(values, dim, True)), dim, keepdim)
    axes = wrap_dims(() if dim is None else dim, input.ndim) or range(input.ndim)
    count = math.prod(size for axis, size in enumerate(input.shape) if axis in axes)
    if isinstance(count, int):
        return squares / builtins.max(count - correction, 0)
    return squares / cast_to(ops.clamp_min(ops.cast(count, float64) - correction, 0), squares.dtype)


def root(total: Tensor, degree: float) -> Tensor:
    """Its derivatives at 0, which would be infinite, are 0."""
    is_zero = total == 0
    return ops.where(is_zero, 0, ops.pow(ops.where(is_zero, 1, total), 1 / degree))


@library_function
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The vector `p`-norm of the elements along `dim`. Where it is 0, so is its gradient."""
    if p == "nuc":
        return nuclear_norm(cast_to(input, dtype), (-2, -1) if dim is None else dim, keepdim)
    if p is None or p == "fro":
        p = 2
    if isinstance(p, str):
        raise ValueError(f"p must be a number, 'fro' or 'nuc', but is {p!r}")
    input = cast_to(input, dtype)
    check_float("input", input.dtype)
    return cast_to(_vector_norm(widened(input), p, dim, keepdim), input.dtype)


def _vector_norm(input: Tensor, p: float, dim: Dims | None, keepdim: bool) -> Tensor:
    if p == 2:
        return root(ops.sum(ops.square(input), dim, keepdim), 2)
    sizes = ops.abs(input)
    if p == 0:
        return ops.sum(ops.sign(ops.where(ops.isnan(sizes), 1, sizes)), dim, keepdim)
    if p == 1:
        return ops.sum(sizes, dim, keepdim)
    if math.isinf(p):
        return (ops.amax if p > 0 else ops.amin)(sizes, dim, keepdim)
    is_zero = sizes == 0
    powers = ops.where(is_zero, 0 if p > 0 else math.inf, ops.where(is_zero, 1, sizes) ** p)
    total = ops.sum(powers, dim, keepdim)
    return root(total, p) if p > 0 else total ** (1 / p)


@library_function
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
    return ops.logsumexp(as_float(input), dim, keepdim)


@library_function
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return ops.softmax(cast_to(input, dtype), dim)


@library_function
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return ops.log_softmax(cast_to(input, dtype), dim)


@library_function
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sums along `dim`."""
    terms, dim = _scanned(input, dim, dtype)
    if terms.ndim == 0:
        return ops.cast(terms, dtype or terms.dtype)
    links = ops.slice(terms, dim, 1, terms.shape[dim]).shape
    ones = ops.expand(ops.full((), 1, terms.dtype), links)
    return cast_to(ops.linear_scan(ones, terms, dim), dtype)


@library_function
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running products along `dim`. Its derivatives are exact at zeros."""
    factors, dim = _scanned(input, dim, dtype)
    if factors.ndim == 0:
        return ops.cast(factors, dtype or factors.dtype)
    rest = ops.slice(factors, dim, 1, factors.shape[dim])
    # Adding -0.0 changes nothing, not even the sign of a zero.
    nothing = ops.expand(ops.full((), -0.0, factors.dtype), factors.shape)
    start = ops.slice_scatter(nothing, ops.slice(factors, dim, 0, 1), dim, 0)
    return cast_to(ops.linear_scan(rest, start, dim), dtype)


def _scanned(input: Tensor, dim: int, dtype: DType | None) -> tuple[Tensor, int]:
    input = cast_to(input, dtype)
    values = input if input.dtype.is_floating_point else cast_to(input, int64)
    return values, wrap_dim(dim, input.ndim)
