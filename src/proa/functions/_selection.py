"""Functions whose results have shapes that depend on data.

Each counts first, and gives the 0-d count to an op as a size. Eager mode reads it; in a program it
becomes a symbol.
"""

from __future__ import annotations

import math
from typing import Any, cast, overload

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions._arguments import (
    Operand,
    cast_to,
    check_ndim,
    replaced,
    surely_differ,
    wrap_dim,
    zeros_of,
)
from proa.functions._calls import library_function
from proa.functions._movement import index_select
from proa.functions._reductions import cumsum
from proa.functions._shapes import movedim, unbind
from proa.functions._views import broadcast_shapes
from proa.rules.dtypes import bool_, float32, float64, int64

__all__ = [
    "argwhere",
    "bincount",
    "masked_select",
    "nonzero",
    "repeat_interleave",
    "unique",
    "unique_consecutive",
    "where",
]


def _as_size(count: Tensor) -> int:
    return cast(int, count)


def true_positions(mask: Tensor) -> Tensor:
    """Where a boolean tensor holds, counted in row-major order."""
    flat = ops.reshape(mask, -1)
    return ops.repeated_positions(flat, _as_size(ops.sum(flat)))


def check_mask(mask: Tensor) -> None:
    if mask.dtype is not bool_:
        raise DTypeError(f"mask must be bool, but is {mask.dtype.name}")


def _coordinates(input: Tensor) -> list[Tensor]:
    """Of the non-zero elements: a vector for each dimension, or one for a 0-d tensor."""
    rest = true_positions(input if input.dtype is bool_ else ops.ne(input, 0))
    found = []
    for size in reversed(input.shape[1:]):
        quotient = ops.trunc_divide(rest, size)
        found.append(rest - quotient * size)
        rest = quotient
    return [rest, *reversed(found)]


@library_function
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the non-zero elements: a row for each, or a vector for each dimension."""
    return tuple(_coordinates(input)) if as_tuple else argwhere(input)


@library_function
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each non-zero element."""
    columns = [ops.unsqueeze(column, 1) for column in _coordinates(input)]
    return ops.cat(columns, 1) if input.ndim else ops.slice(columns[0], 1, 0, 0)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@library_function
def where(condition: Tensor, input: Any = None, other: Any = None) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds, and `other` elsewhere. Without them, where it holds."""
    if input is None and other is None and isinstance(condition, Tensor):
        return tuple(_coordinates(condition))
    return ops.where(condition, input, other)


@library_function
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which `mask` holds."""
    check_mask(mask)
    shape = broadcast_shapes(input.shape, mask.shape)
    values = ops.reshape(ops.expand(input, shape), -1)
    return ops.gather(values, 0, true_positions(ops.expand(mask, shape)))


@library_function
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim`, or each element, `repeats` times in a row.

    Without `repeats`, each position of `input` as often as its element says. Where they are a
    tensor, the result's shape depends on data unless `output_size` gives their total.
    """
    if repeats is None:
        return _repeated(input, output_size)
    if dim is None or input.ndim == 0:
        input = ops.reshape(input, -1)
    dim = wrap_dim(dim or 0, input.ndim)
    size = input.shape[dim]
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1:
            raise ShapeError(f"repeats must be a vector, but has shape {tuple(repeats.shape)}")
        return index_select(input, dim, _repeated(ops.expand(repeats, (size,)), output_size))
    if type(repeats) is int and repeats < 0:
        raise ValueError(f"repeats must not be negative, but is {repeats}")
    copies = ops.expand(ops.unsqueeze(input, dim + 1), replaced(input.shape, dim, size, repeats))
    total = size * repeats if output_size is None else output_size
    return ops.reshape(ops.clone(copies), replaced(input.shape, dim, total))


def _repeated(counts: Tensor, total: int | None) -> Tensor:
    if counts.dtype.is_floating_point:
        raise DTypeError(f"repeats must be integers, but is {counts.dtype.name}")
    if total is None:
        # Neither a negative count nor huge ones that wrap around can hide in a total of 0.
        total = _as_size(ops.sum(ops.minimum(ops.abs(cast_to(counts, int64)), 1 << 44)))
    return ops.repeated_positions(counts, total)


@library_function
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 to the largest occurs, or the sum of its `weights`."""
    check_ndim("input", input, 1)
    if input.dtype.is_floating_point or input.dtype is bool_:
        raise DTypeError(f"input must be integers, but is {input.dtype.name}")
    if type(minlength) is int and minlength < 0:
        raise ValueError(f"minlength must not be negative, but is {minlength}")
    bins = cast_to(input, int64)
    if weights is None:
        weights = ops.expand(ops.full((), 1, int64), bins.shape)
    elif surely_differ(weights.shape, bins.shape):
        raise ShapeError(f"weights {tuple(weights.shape)} and input {tuple(bins.shape)} differ")
    elif weights.dtype is not float32:
        weights = cast_to(weights, float64)
    last = ops.amax(ops.cat([bins, ops.reshape(ops.cast(minlength - 1, int64), 1)]))
    size = ops.checked(last + 1, bins >= 0, "input must not be negative")
    return ops.scatter_add(zeros_of((_as_size(size),), weights.dtype), 0, bins, weights)


@library_function
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in ascending order.

    On request, also where each of the input's is among them, and how often each occurs.
    """
    rows = _as_rows(input, dim)
    length = rows.shape[0]
    order = None
    for column in reversed(unbind(ops.detach(rows), 1)):
        keys = column if order is None else ops.gather(column, 0, order)
        ranks = ops.ranked(keys, 0, False, 0, length)
        order = ranks if order is None else ops.gather(order, 0, ranks)
    return _runs(input, dim, order, return_inverse, return_counts)


@library_function
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but it merges only equal neighbours, and keeps their order."""
    return _runs(input, dim, None, return_inverse, return_counts)


def _as_rows(input: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return ops.reshape(input, (-1, 1))
    if input.ndim == 0:
        raise IndexError(f"a 0-d tensor has no dim {dim}")
    length, *rest = (moved := movedim(input, dim, 0)).shape
    return ops.reshape(moved, (length, math.prod(rest)))


def _runs(
    input: Tensor, dim: int | None, order: Tensor | None, with_inverse: bool, with_counts: bool
) -> Tensor | tuple[Tensor, ...]:
    """Merges each run of equal slices, after putting them in `order`."""
    rows = _as_rows(ops.detach(input), dim)
    length = rows.shape[0]
    rows = rows if order is None else index_select(rows, 0, order)
    changes = ops.ne(ops.slice(rows, 0, 1, length), ops.slice(rows, 0, 0, -1))
    changes = ops.reshape(changes, -1) if dim is None else ops.sum(changes, 1) != 0
    is_start = ops.slice_scatter(ops.full((length,), True, bool_), changes, 0, 1)
    starts = true_positions(is_start)
    firsts = starts if order is None else ops.gather(order, 0, starts)
    results = [index_select(ops.reshape(input, -1) if dim is None else input, dim or 0, firsts)]
    if with_inverse:
        run = cumsum(is_start, 0) - 1
        run = run if order is None else ops.scatter(run, 0, order, run)
        results.append(ops.reshape(run, input.shape) if dim is None else run)
    if with_counts:
        ends = ops.cat([starts, ops.reshape(ops.cast(length, int64), 1)])
        results.append(ops.slice(ends, 0, 1, ends.shape[0]) - starts)
    return tuple(results) if len(results) > 1 else results[0]
