"""Sorting, order statistics and searching. Every order is stable, with NaN above all numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import overload

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Operand,
    as_scalar,
    cast_to,
    check_choice,
    check_float,
    check_ndim,
    may_need_gradient,
    replaced,
    surely_differ,
    surely_equal,
    wrap_dim,
)
from proa.functions._arithmetic import lerp
from proa.functions._calls import library_function
from proa.functions._dtypes import finfo, result_type
from proa.functions._movement import line_of, with_ndim
from proa.functions._reductions import Extremes
from proa.functions._shapes import movedim
from proa.rules.dtypes import bool_, float64, int32, int64

__all__ = [
    "argsort",
    "bucketize",
    "isin",
    "kthvalue",
    "median",
    "mode",
    "msort",
    "nanmedian",
    "nanquantile",
    "quantile",
    "searchsorted",
    "sort",
    "topk",
]

_ROUNDINGS = {"lower": ops.floor, "higher": ops.ceil, "nearest": ops.round}


def _lines(input: Tensor, dim: int) -> tuple[Tensor, int, int]:
    """`input` with at least one dimension, that `dim` from the start, and its size."""
    dim, lines = wrap_dim(dim, input.ndim), with_ndim(input, 1)
    return lines, dim, lines.shape[dim]


def _at(input: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> Extremes:
    found = ops.gather(with_ndim(input, 1), dim, indices), indices
    if keepdim and input.ndim:
        return Extremes(*found)
    return Extremes(*[ops.reshape(x, replaced(input.shape, dim)) for x in found])


@library_function
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Tensor:
    """The indices that sort `input` along `dim`."""
    lines, dim, size = _lines(input, dim)
    order = ops.ranked(lines, dim, descending, 0, size)
    return order if input.ndim else ops.reshape(order, ())


@library_function
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Extremes:
    """The elements in order along `dim`, and where each came from."""
    order = argsort(input, dim, descending)
    return Extremes(ops.gather(input, dim, order), order)


@library_function
def msort(input: Tensor) -> Tensor:
    """The elements in order along dim 0."""
    return sort(input, 0).values


@library_function
def topk(
    input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True
) -> Extremes:
    """The `k` largest, or smallest, elements along `dim`, always in order, and their indices."""
    lines, dim, _ = _lines(input, -1 if dim is None else dim)
    return _at(input, dim, ops.ranked(lines, dim, largest, 0, k))


@library_function
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Extremes:
    """The `k`-th smallest element along `dim`, counted from 1, and its index."""
    lines, dim, _ = _lines(input, dim)
    return _at(input, dim, ops.ranked(lines, dim, False, k - 1, k), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@library_function
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Extremes:
    """The lower middle element, or NaN if there is one; along `dim`, with its index."""
    if dim is None:
        return _of_all(median, input)
    lines, dim, size = _lines(input, dim)
    top = ops.argmax(lines, dim, True)
    middle = ops.ranked(lines, dim, False, (size - 1) // 2, (size - 1) // 2 + 1)
    return _at(input, dim, ops.where(ops.isnan(ops.gather(lines, dim, top)), top, middle), keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@library_function
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Extremes:
    """`median`, of the elements that are not NaN."""
    if dim is None:
        return _of_all(nanmedian, input)
    lines, dim, _ = _lines(input, dim)
    rank = ops.clamp_min(ops.sum(lines == lines, dim, True) - 1, 0) // 2
    return _at(input, dim, ops.gather(argsort(lines, dim), dim, rank), keepdim)


def _of_all(pick: Callable[[Tensor, int], Extremes], input: Tensor) -> Tensor:
    """What `pick` finds among all elements. Those that equal it share the gradient evenly."""
    flat = ops.reshape(input, -1)
    if surely_equal(flat.shape[0], 0) and flat.dtype.is_floating_point:
        return ops.mean(flat)
    value = pick(ops.detach(flat), 0).values
    if not flat.dtype.is_floating_point or not may_need_gradient(flat):
        return value
    hits = (flat == value) | (ops.isnan(flat) & ops.isnan(value))
    return ops.reattach(value, ops.sum(ops.where(hits, flat, 0)) / ops.sum(hits))


@library_function
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Extremes:
    """The smallest of the commonest elements along `dim`, and the last index that has it."""
    lines, dim, size = _lines(ops.detach(input), dim)
    values, order = sort(lines, dim)
    changes = ops.slice(values, dim, 1, size) != ops.slice(values, dim, 0, -1)
    is_start = ops.slice_scatter(ops.full(lines.shape, True, bool_), changes, dim, 1)
    run = line_of(ops.iota(size), lines.ndim, dim) - ops.running_extreme(is_start, dim, True)
    return _at(input, dim, ops.gather(order, dim, ops.argmax(run, dim, True)), keepdim)


@library_function
def quantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The values a fraction `q` of the way through the sorted elements; a vector `q` leads."""
    return _quantiles(input, q, dim, keepdim, interpolation, skips_nan=False)


@library_function
def nanquantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile`, of the elements that are not NaN."""
    return _quantiles(input, q, dim, keepdim, interpolation, skips_nan=True)


def _quantiles(
    input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    check_float("input", input.dtype)
    check_choice("interpolation", interpolation, ("linear", "midpoint", *_ROUNDINGS))
    fractions = cast_to(q, input.dtype) if isinstance(q, Tensor) else as_scalar(q, input.dtype)
    if fractions.ndim > 1:
        raise ShapeError(f"q must be a number or a vector, but has shape {tuple(fractions.shape)}")
    fractions = ops.checked(fractions, (fractions >= 0) & (fractions <= 1), "q must be from 0 to 1")
    if dim is None or input.ndim == 0:
        lines, kept = ops.reshape(input, -1), (1,) * input.ndim if keepdim else ()
    else:
        lines = movedim(input, dim, -1)
        kept = replaced(input.shape, wrap_dim(dim, input.ndim), *[1] * keepdim)
    if surely_equal(lines.shape[-1], 0):
        raise ShapeError(f"shape {tuple(input.shape)} has no elements to take a quantile of")
    values, last = sort(lines).values, lines.shape[-1] - 1
    last_number = ops.sum(lines == lines, -1, True) - 1
    # Rounded as the input is, but a long line has ranks that its dtype cannot hold.
    exact = ops.cast(fractions, float64) * ops.cast(ops.clamp_min(last_number, 0), float64)
    rounded = ops.cast(ops.cast(exact, input.dtype), float64)
    ranks = ops.where(exact < 1 / finfo(input.dtype).eps, rounded, exact)
    if not skips_nan:
        ranks = ops.where(last_number < last, last, ranks)

    def at(rounding: Callable[[Tensor], Tensor]) -> Tensor:
        return ops.gather(values, -1, ops.cast(rounding(ranks), int64))

    if interpolation in _ROUNDINGS:
        result = at(_ROUNDINGS[interpolation])
    else:
        weight = ops.cast(ranks - ops.floor(ranks), input.dtype)
        result = lerp(at(ops.floor), at(ops.ceil), weight if interpolation == "linear" else 0.5)
    return ops.reshape(movedim(result, -1, 0), (*fractions.shape, *kept))


@library_function
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool | None = None,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in its ascending row: before its equals, or to their `right`."""
    if side is not None:
        check_choice("side", side, ("right",) if right else ("left", "right"))
    if sorter is not None:
        if surely_differ(sorter.shape, sorted_sequence.shape):
            raise ShapeError(f"sorter must have the shape {tuple(sorted_sequence.shape)}")
        sorted_sequence = ops.gather(sorted_sequence, -1, sorter)
    dtype = result_type(sorted_sequence, input)
    values = cast_to(input, dtype) if isinstance(input, Tensor) else as_scalar(input, dtype)
    rows = ops.reshape(values, -1) if sorted_sequence.ndim == 1 else values
    places = ops.sorted_places(
        cast_to(sorted_sequence, dtype), rows, bool(right or side == "right")
    )
    return cast_to(ops.reshape(places, values.shape), int32 if out_int32 else int64)


@library_function
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The number of ascending `boundaries` below each value, or with `right` not above it."""
    check_ndim("boundaries", boundaries, 1)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@library_function
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` equals one of `test_elements`."""
    if isinstance(elements, Tensor) and isinstance(test_elements, Tensor):
        dtype = result_type(elements, test_elements)
        known = sort(ops.reshape(cast_to(ops.detach(test_elements), dtype), -1)).values
        sought = cast_to(elements, dtype)
        found = searchsorted(known, sought, right=True) > searchsorted(known, sought)
        found = found & (sought == sought)
    else:
        found = ops.eq(elements, test_elements)
        found = found if isinstance(elements, Tensor) else ops.sum(found) != 0
    return ~found if invert else found
