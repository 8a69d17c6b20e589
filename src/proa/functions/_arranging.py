"""Tensors put together from others: tiled, turned, in blocks, or in all combinations."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import Dims, cast_to, check_ndim, spread, wrap_dims, zeros_of
from proa.functions._arithmetic import clamp
from proa.functions._calls import alias, library_function
from proa.functions._creation import meshgrid
from proa.functions._data import placed
from proa.functions._devices import Device
from proa.functions._movement import (
    cat,
    flip,
    index_select,
    listed,
    repeat,
    stack,
    vstack,
    with_ndim,
)
from proa.functions._reductions import cumsum
from proa.functions._scattering import take
from proa.functions._selection import repeat_interleave
from proa.functions._views import atleast_3d
from proa.rules.dtypes import DType, int64

__all__ = [
    "block_diag",
    "cartesian_prod",
    "column_stack",
    "combinations",
    "dstack",
    "fliplr",
    "flipud",
    "rot90",
    "row_stack",
    "tile",
    "tril_indices",
    "triu_indices",
]


@library_function
def tile(input: Tensor, *dims: Dims) -> Tensor:
    """`repeat`, with the leading dimensions that `dims` leaves out taken once."""
    counts = spread(dims)
    return repeat(input, (*[1] * (input.ndim - len(counts)), *counts))


@library_function
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    if input.ndim == 0:
        raise ShapeError("a 0-d tensor has no rows")
    return flip(input, 0)


@library_function
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return flip(input, 1)


@library_function
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy, turned `k` quarters from the first of `dims` towards the second."""
    if len(dims) != 2:
        raise ShapeError(f"dims must name two dimensions, but is {tuple(dims)}")
    first, second = wrap_dims(dims, input.ndim)
    flipped = flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return ops.transpose(flipped, first, second) if k % 2 else flipped


@library_function
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dim 1. A vector counts as one column."""
    return cat([x if x.ndim > 1 else ops.reshape(x, (-1, 1)) for x in listed(tensors)], 1)


@library_function
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dim 2, which those of fewer dimensions are given."""
    return cat(atleast_3d(listed(tensors)), 2)


@library_function
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix that has these matrices along its diagonal. A vector counts as one row."""
    blocks = [with_ndim(tensor, 2) for tensor in tensors]
    for block in blocks:
        check_ndim("each block", block, 2)
    width, start, bands = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        band = zeros_of((block.shape[0], width), block.dtype)
        bands.append(ops.slice_scatter(band, block, 1, start))
        start += block.shape[1]
    return ops.cat(bands)


@library_function
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector."""
    for tensor in tensors:
        check_ndim("each tensor", tensor, 1)
    if len(tensors) == 1:
        return tensors[0]
    return ops.reshape(stack(meshgrid(tensors), -1), (-1, len(tensors)))


@library_function
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in their order."""
    check_ndim("input", input, 1)
    if r <= 0:
        raise ValueError(f"r must be positive, but is {r}")
    size = input.shape[0]
    chosen = ops.unsqueeze(ops.iota(size), 1)
    for _ in range(r - 1):
        lowest = ops.select(chosen, 1, -1) + int(not with_replacement)
        rows, following = _ranges(lowest, size - lowest)
        chosen = column_stack([index_select(chosen, 0, rows), following])
    return take(input, chosen)


def _ranges(starts: Tensor, lengths: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Several ranges end to end: which range each number is in, and the number."""
    owners = repeat_interleave(lengths, output_size=total)
    shifts = starts - (cumsum(lengths, 0) - lengths)
    return owners, ops.iota(owners.shape[0]) + ops.gather(shifts, 0, owners)


def _triangle(row: int, col: int, offset: int, upper: bool) -> Tensor:
    # Each row is cut in two before this column.
    first_cut = offset if upper else offset + 1
    cuts = clamp(ops.iota(row) + first_cut, 0, col)
    total = None
    if isinstance(row + col + offset, int):  # then the shape need not depend on data
        lower = sum(min(max(first_cut + i, 0), col) for i in range(row))
        total = row * col - lower if upper else lower
    return stack(_ranges(cuts, col - cuts, total) if upper else _ranges(cuts * 0, cuts, total))


@library_function
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: Device = None
) -> Tensor:
    """The rows, and below them the columns, of the elements that `tril` keeps."""
    return placed(cast_to(_triangle(row, col, offset, upper=False), dtype), device, False)


@library_function
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType = int64, device: Device = None
) -> Tensor:
    """The rows, and below them the columns, of the elements that `triu` keeps."""
    return placed(cast_to(_triangle(row, col, offset, upper=True), dtype), device, False)


row_stack = alias("row_stack", vstack)
