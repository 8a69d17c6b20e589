"""A tensor's sizes, and views of it in other shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import overload

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._size import Size
from proa.functions._arguments import (
    Dims,
    replaced,
    spread,
    surely_differ,
    wrap_dim,
    wrap_dims,
)
from proa.functions._calls import alias, library_function
from proa.rules.dtypes import DType

__all__ = [
    "broadcast_to",
    "chunk",
    "flatten",
    "moveaxis",
    "movedim",
    "narrow",
    "numel",
    "split",
    "squeeze",
    "t",
    "unbind",
    "unflatten",
]


def _axis(input: Tensor, dim: int) -> int:
    if input.ndim == 0:
        raise IndexError(f"a 0-d tensor has no dim {dim}")
    return wrap_dim(dim, input.ndim)


@overload
def size(input: Tensor, dim: None = None) -> Size: ...
@overload
def size(input: Tensor, dim: int) -> int: ...
@library_function
def size(input: Tensor, dim: int | None = None) -> Size | int:
    """The shape, or the size of one dimension."""
    return input.shape if dim is None else input.shape[_axis(input, dim)]


@overload
def stride(input: Tensor, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(input: Tensor, dim: int) -> int: ...
@library_function
def stride(input: Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    """How many elements apart neighbours lie in memory, along each dimension or along one."""
    return input._strides if dim is None else input._strides[_axis(input, dim)]


def dim(input: Tensor) -> int:
    """The number of dimensions."""
    return input.ndim


@library_function
def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


def length(input: Tensor) -> int:
    if input.ndim == 0:
        raise TypeError("len: a 0-d tensor has no length")
    return input.shape[0]  # type: ignore[no-any-return]


def iterate(input: Tensor) -> Iterator[Tensor]:
    if input.ndim == 0:
        raise TypeError("iter: a 0-d tensor has no rows")
    return (ops.select(input, 0, row) for row in range(input.shape[0]))


def is_contiguous(input: Tensor) -> bool:
    """Whether the elements lie in memory in row-major order, without gaps."""
    shape, expected = input.shape, 1
    if not all(isinstance(size, int) for size in shape):
        # Strides cannot be compared with symbolic sizes, but the recorder knows what is a view.
        flat = ops.reshape(input, -1)
        return flat._base is not None and flat._strides == (1,)
    for size, stride in zip(reversed(shape), reversed(input._strides), strict=True):
        if stride != expected and size != 1:
            return 0 in shape
        expected *= size
    return True


def contiguous(input: Tensor) -> Tensor:
    """The tensor itself if it is contiguous, or else a copy that is."""
    return input if is_contiguous(input) else ops.clone(input)


@library_function
def view(input: Tensor, *size: Dims) -> Tensor:
    """`reshape`, but an error where that would copy."""
    if size and isinstance(size[0], DType):
        raise NotImplementedError("viewing the bytes as another dtype is not supported")
    result = ops.reshape(input, spread(size))
    if result._base is None:
        raise ShapeError(
            f"shape {tuple(input.shape)} with strides {input._strides} cannot be viewed as"
            f" {tuple(result.shape)}; use reshape, which may copy"
        )
    return result


@library_function
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view`, with the shape of `other`."""
    return view(input, other.shape)


@library_function
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape`, with the shape of `other`."""
    return ops.reshape(input, other.shape)


@library_function
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand`, with the shape of `other`."""
    return ops.expand(input, other.shape)


@library_function
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view that repeats dimensions of size 1 to fill `size`."""
    return ops.expand(input, size)


@library_function
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    first, last = wrap_dim(start_dim, input.ndim), wrap_dim(end_dim, input.ndim)
    if first > last:
        raise ShapeError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    shape = tuple(input.shape)
    merged = math.prod(shape[first : last + 1])
    return ops.reshape(input, (*shape[:first], merged, *shape[last + 1 :]))


@library_function
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one dimension into `sizes`, one of which may be -1."""
    dim = _axis(input, dim)
    if not sizes:
        raise ShapeError("sizes is empty")
    # Resolved against that dimension alone, since the others may be empty.
    line = ops.expand(ops.full((), 0, input.dtype), input.shape[dim : dim + 1])
    return ops.reshape(input, replaced(input.shape, dim, *ops.reshape(line, sizes).shape))


@library_function
def squeeze(input: Tensor, *dim: Dims | None) -> Tensor:
    """Drops the dimensions of size 1: all of them, or those among `dim`."""
    every = not dim or dim[0] is None
    axes = range(input.ndim) if every else wrap_dims(spread(dim), input.ndim)
    kept = [size for axis, size in enumerate(input.shape) if axis not in axes or size != 1]
    return ops.reshape(input, kept)


@library_function
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and 0-d tensors stay as they are."""
    if input.ndim > 2:
        raise ShapeError(
            f"input must have at most 2 dimensions, but has shape {tuple(input.shape)}"
        )
    return reversed_dims(input)


def reversed_dims(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return ops.permute(input, tuple(range(input.ndim - 1, -1, -1)))


def transposed_matrices(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input.ndim < 2:
        raise ShapeError(f"mT: a tensor of shape {tuple(input.shape)} holds no matrices")
    return ops.transpose(input, -2, -1)


@library_function
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Moves dimensions to new positions. The others keep their order."""
    sources, targets = wrap_dims(source, input.ndim), wrap_dims(destination, input.ndim)
    if len(sources) != len(targets):
        raise ShapeError(f"source {source} and destination {destination} differ in length")
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return ops.permute(input, order[: input.ndim])


@library_function
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` elements along `dim`, from `start` on."""
    dim = _axis(input, dim)
    size = input.shape[dim]
    first = start + size if start < 0 else start
    result = ops.slice(input, dim, first, first + length)
    if not isinstance(result.shape[dim], int):
        # A slice is cut short at the end; this makes the program check that it was not.
        return ops.reshape(result, replaced(input.shape, dim, length))
    if result.shape[dim] != length or (isinstance(size, int) and not 0 <= first <= size):
        raise IndexError(f"{length} elements from {start} do not fit in dim {dim} of size {size}")
    return result


@library_function
def split(tensor: Tensor, split_size_or_sections: Dims, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces: of the given sizes, or all of one size but perhaps the last."""
    dim = _axis(tensor, dim)
    total, sizes = tensor.shape[dim], split_size_or_sections
    if isinstance(sizes, Sequence):
        if surely_differ([sum(sizes)], [total]) or any(type(n) is int and n < 0 for n in sizes):
            raise ShapeError(f"dim {dim} of size {total} cannot be split into {list(sizes)}")
        starts = accumulate(sizes, initial=0)
        return tuple(narrow(tensor, dim, *piece) for piece in zip(starts, sizes, strict=False))
    if sizes < 0 or (sizes == 0 and total != 0):
        raise ValueError(f"the size of a piece must be positive, but is {sizes}")
    offsets = range(0, total or 1, sizes or 1)
    return tuple(ops.slice(tensor, dim, start, start + sizes) for start in offsets)


def _split_tensor(input: Tensor, split_size: Dims, dim: int = 0) -> tuple[Tensor, ...]:
    """As `proa.split`, whose second parameter has another name."""
    return split(input, split_size, dim)


split_method = alias("split", _split_tensor)


@library_function
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` pieces."""
    if chunks <= 0:
        raise ValueError(f"chunks must be positive, but is {chunks}")
    total = input.shape[_axis(input, dim)]
    return split(input, -(-total // chunks) or [0] * chunks, dim)


@library_function
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of each slice along `dim`, without that dimension."""
    return tuple(ops.select(input, dim, i) for i in range(input.shape[_axis(input, dim)]))


moveaxis = alias("moveaxis", movedim)
