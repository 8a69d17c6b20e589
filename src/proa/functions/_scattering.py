"""Reads and writes at tensors of indices. Of several writes to one place, the last wins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions._arguments import (
    Operand,
    as_scalar,
    check_choice,
    check_matrices,
    may_need_gradient,
    replaced,
    surely_differ,
    surely_equal,
    wrap_dim,
    zeros_of,
)
from proa.functions._arithmetic import in_place
from proa.functions._calls import library_function
from proa.functions._dtypes import iinfo
from proa.functions._indexing import add_to_item, set_item
from proa.functions._movement import laid_out, line_of, listed, places_for
from proa.functions._selection import check_mask, true_positions
from proa.functions._views import broadcast_shapes
from proa.rules.dtypes import DType, bool_, int64

__all__ = [
    "diagonal_scatter",
    "index_copy",
    "index_fill",
    "index_put",
    "index_reduce",
    "masked_scatter",
    "scatter",
    "scatter_reduce",
    "select_scatter",
    "slice_scatter",
    "take",
    "take_along_dim",
]

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
_OLD_REDUCTIONS = {"add": "sum", "multiply": "prod"}


def _sources(input: Tensor, index: Tensor, src: Operand) -> Tensor:
    """An element for each of `index`: the corner of a tensor, or one number."""
    if not isinstance(src, Tensor):
        return ops.expand(as_scalar(src, input.dtype), index.shape)
    corner = src
    for dim, size in enumerate(index.shape[: src.ndim]):
        if not surely_equal(size, src.shape[dim]):
            corner = ops.slice(corner, dim, 0, size)
    if surely_differ(corner.shape, index.shape):
        raise ShapeError(f"index {tuple(index.shape)} does not fit into src {tuple(src.shape)}")
    return corner if surely_equal(corner.shape, index.shape) else ops.reshape(corner, index.shape)


@library_function
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`input`, with `src` written along `dim`; for dim 0, `out[index[i][j]][j] = src[i][j]`."""
    return scatter_(ops.clone(input), dim, index, src, value=value, reduce=reduce)


@library_function
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    given = [operand for operand in (src, value) if operand is not None]
    if len(given) != 1:
        raise TypeError("takes either src or value")
    sources = _sources(input, index, given[0])
    if reduce is None:
        return ops.scatter_(input, dim, index, sources)
    check_choice("reduce", reduce, _OLD_REDUCTIONS)
    return scatter_reduce_(input, dim, index, sources, _OLD_REDUCTIONS[reduce])


@library_function
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, but what meets in one place gives its "sum", "prod", "mean", "amax" or "amin"."""
    return _reduced(input, dim, index, _sources(input, index, src), reduce, include_self)


@library_function
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce` of whole slices, at the positions in the vector `index`."""
    places_for(input, dim, index, source)
    return _reduced(input, dim, _line(input, dim, index), source, reduce, include_self)


def _line(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of positions along `dim`, ready to be broadcast."""
    if input.ndim == 0:
        return ops.reshape(index, ())
    return line_of(index, input.ndim, wrap_dim(dim, input.ndim))


def _reduced(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    check_choice("reduce", reduce, _REDUCTIONS)
    places = ops.expand(index, src.shape)
    if not include_self:
        neutral = ops.full((), _neutral(reduce, input.dtype), input.dtype)
        input = ops.scatter(input, dim, index, ops.expand(neutral, src.shape))
    if reduce in ("amax", "amin"):
        return ops.scatter_fold(
            input, dim, index, src, "maximum" if reduce == "amax" else "minimum"
        )
    if reduce == "prod":
        return _products(input, dim, places, src)
    total = ops.scatter_add(input, dim, places, src)
    if reduce == "sum":
        return total
    ones = ops.expand(ops.full((), 1, int64), src.shape)
    counts = ops.scatter_add(zeros_of(input.shape, int64), dim, places, ones)
    counts = counts + 1 if include_self else ops.clamp_min(counts, 1)
    return (
        total / counts if total.dtype.is_floating_point else ops.cast(total // counts, total.dtype)
    )


def _neutral(reduce: str, dtype: DType) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    if dtype is bool_:
        return reduce == "amin"
    return iinfo(dtype).min if reduce == "amax" else iinfo(dtype).max


def _products(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The zeros are multiplied apart, by a scan, whose derivatives are exact at every order."""
    if not input.dtype.is_floating_point or not may_need_gradient(input, src):
        return ops.scatter_fold(input, dim, index, src, "mul")
    if input.ndim == 0:
        return ops.gather(input, dim, index) * src
    ones, length = ops.full(input.shape, 1, input.dtype), index.shape[dim]
    others = ops.scatter_fold(ones, dim, index, ops.where(src == 0, 1, src), "mul")
    order = ops.ranked(index, dim, False, 0, length)
    places = ops.gather(index, dim, order)
    factors = ops.gather(ops.where(src == 0, src, 1), dim, order)
    continues = ops.slice(places, dim, 1, length) == ops.slice(places, dim, 0, -1)
    links = ops.where(continues, ops.slice(factors, dim, 1, length), 0)
    starts = factors - ops.slice_scatter(zeros_of(factors.shape, factors.dtype), links, dim, 1)
    return input * others * ops.scatter(ones, dim, places, ops.linear_scan(links, starts, dim))


@library_function
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input`, with the slices of `source` written along `dim` at `index`."""
    return index_copy_(ops.clone(input), dim, index, source)


@library_function
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    shape = places_for(input, dim, index, source).shape
    return ops.scatter_(input, dim, _line(input, dim, index), ops.reshape(source, shape))


@library_function
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`input`, with one number in the slices along `dim` at `index`."""
    return index_fill_(ops.clone(input), dim, index, value)


@library_function
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill`, in place."""
    values = ops.expand(as_scalar(value, input.dtype), laid_out(input, dim, index).shape)
    dim = wrap_dim(dim, input.ndim)
    return index_copy_(input, dim, ops.wrap_index(index, (*input.shape, 1)[dim], dim), values)


@library_function
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input`, with `values` assigned at `indices`, or with `accumulate` added there."""
    return index_put_(ops.clone(input), indices, values, accumulate)


@library_function
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put`, in place."""
    if not all(isinstance(index, Tensor) for index in listed(indices)):
        raise TypeError("indices must hold only Tensors")
    if values.dtype is not input.dtype:
        raise DTypeError(f"values is {values.dtype}, but input is {input.dtype}")
    (add_to_item if accumulate else set_item)(input, tuple(indices), values)
    return input


@library_function
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements of the flattened tensor at `index`."""
    flat = ops.reshape(input, -1)
    places = ops.wrap_index(ops.reshape(index, -1), flat.shape[0], 0)
    return ops.reshape(ops.gather(flat, 0, places), index.shape)


@library_function
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None or input.ndim == indices.ndim == 0:
        return take(input, ops.reshape(indices, -1) if dim is None else indices)
    if input.ndim != indices.ndim:
        raise ShapeError(
            f"input {tuple(input.shape)} and indices {tuple(indices.shape)} differ in rank"
        )
    dim = wrap_dim(dim, input.ndim)
    shape = broadcast_shapes(replaced(input.shape, dim, 1), replaced(indices.shape, dim, 1))
    sizes, places = replaced(shape, dim, -1), ops.wrap_index(indices, input.shape[dim], dim)
    return ops.gather(ops.expand(input, sizes), dim, ops.expand(places, sizes))


@library_function
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the first elements of `source`, in order, wherever `mask` holds."""
    check_mask(mask)
    shape = broadcast_shapes(input.shape, mask.shape)
    places = true_positions(ops.expand(mask, shape))
    flat = ops.reshape(ops.expand(input, shape), -1)
    values = ops.slice(ops.reshape(source, -1), 0, 0, places.shape[0])
    if surely_differ(values.shape, places.shape):
        raise ShapeError(
            f"mask holds {places.shape[0]} times, but source has {values.shape[0]} elements"
        )
    return ops.reshape(ops.scatter(flat, 0, places, values), shape)


@library_function
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Fills the main diagonal. With `wrap`, that of a tall matrix starts again after a row."""
    check_matrices(input)
    if input.ndim > 2 and surely_differ(input.shape[1:], input.shape[:-1]):
        raise ShapeError(f"the sizes of shape {tuple(input.shape)} must all be equal")
    value = as_scalar(fill_value, input.dtype)
    if wrap and input.ndim == 2:
        rows, columns = input.shape
        chosen = ops.unsqueeze(ops.iota(rows) % (columns + 1), 1) == ops.iota(columns)
        return ops.copy_(input, ops.where(chosen, value, input))
    diagonal = input
    while diagonal.ndim > 1:
        diagonal = ops.diagonal(diagonal)
    ops.copy_(diagonal, value)
    return input


def _with_part(input: Tensor, view: Callable[[Tensor], Tensor], src: Tensor) -> Tensor:
    result = ops.clone(input)
    part = view(result)
    if surely_differ(part.shape, src.shape):
        raise ShapeError(f"src must have shape {tuple(part.shape)}, not {tuple(src.shape)}")
    ops.copy_(part, src)
    return result


@library_function
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` in place of what `select` gives."""
    return _with_part(input, lambda x: ops.select(x, dim, index), src)


@library_function
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`input`, with `src` in place of a slice along `dim`."""
    bounds = 0 if start is None else start, input.size(dim) if end is None else end
    return _with_part(input, lambda x: ops.slice(x, dim, *bounds, step), src)


@library_function
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`input`, with `src` in place of what `diagonal` gives."""
    return _with_part(input, lambda x: ops.diagonal(x, offset, dim1, dim2), src)


index_reduce_ = in_place(index_reduce)
masked_scatter_ = in_place(masked_scatter)
scatter_reduce_ = in_place(scatter_reduce)
