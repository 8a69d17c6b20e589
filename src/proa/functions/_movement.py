"""Copies that join, repeat, reorder or pick out elements."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Dims,
    Operand,
    as_tuple,
    check_matrices,
    replaced,
    spread,
    surely_differ,
    wrap_dim,
    wrap_dims,
)
from proa.functions._arithmetic import scaled
from proa.functions._calls import alias, library_function

__all__ = [
    "cat",
    "clone",
    "concat",
    "concatenate",
    "flip",
    "hstack",
    "index_add",
    "index_select",
    "roll",
    "stack",
    "tril",
    "triu",
    "vstack",
]


@library_function
def clone(input: Tensor) -> Tensor:
    """A contiguous copy, through which gradients flow."""
    return ops.clone(input)


@library_function
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. One of shape (0,) fits with any others."""
    try:
        return ops.cat(tensors, dim)
    except (ShapeError, IndexError):
        others = [tensor for tensor in tensors if surely_differ(tensor.shape, (0,))]
        if len(others) in (0, len(tensors)) or others[0].ndim == 0:
            raise
    hollow = replaced(others[0].shape, wrap_dim(dim, others[0].ndim), 0)
    fitted = [t if surely_differ(t.shape, (0,)) else ops.reshape(t, hollow) for t in tensors]
    return ops.cat(fitted, dim)


def listed(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"tensors must be a list or tuple of Tensors, not {type(tensors).__name__}")
    return tensors


@library_function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    for tensor in listed(tensors):
        if surely_differ(tensor.shape, tensors[0].shape):
            raise ShapeError(f"shapes {tuple(tensors[0].shape)} and {tuple(tensor.shape)} differ")
    return ops.cat([ops.unsqueeze(tensor, dim) for tensor in tensors], dim)


def with_ndim(tensor: Tensor, ndim: int) -> Tensor:
    missing = ndim - tensor.ndim
    return ops.reshape(tensor, (*[1] * missing, *tensor.shape)) if missing > 0 else tensor


@library_function
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors end to end, and other tensors along dim 1."""
    parts = [with_ndim(tensor, 1) for tensor in listed(tensors)]
    return cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@library_function
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dim 0. A vector counts as one row."""
    return cat([with_ndim(tensor, 2) for tensor in listed(tensors)])


@library_function
def repeat(input: Tensor, *repeats: Dims) -> Tensor:
    """Copies of the whole tensor, side by side: so many along each dimension."""
    counts = spread(repeats)
    if len(counts) < input.ndim or any(type(count) is int and count < 0 for count in counts):
        raise ShapeError(f"shape {tuple(input.shape)} cannot be repeated {counts} times")
    pairs = list(zip(counts, with_ndim(input, len(counts)).shape, strict=True))
    spaced = ops.reshape(input, [n for _, size in pairs for n in (1, size)])
    copies = ops.clone(ops.expand(spaced, [n for pair in pairs for n in pair]))
    return ops.reshape(copies, [count * size for count, size in pairs])


def line_of(index: Tensor, ndim: int, dim: int) -> Tensor:
    """The elements of `index` along `dim`, among `ndim` dimensions."""
    return ops.reshape(index, replaced((1,) * ndim, dim, -1))


def along(index: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    """`index`, laid along `dim` and repeated to fill the rest of `shape`."""
    return ops.expand(line_of(index, len(shape), dim), replaced(tuple(shape), dim, -1))


def laid_out(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise ShapeError(f"index must be a vector, but has shape {tuple(index.shape)}")
    dim = wrap_dim(dim, input.ndim)
    return along(index, input.shape, dim) if input.ndim else ops.reshape(index, ())


@library_function
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    return ops.gather(input, dim, laid_out(input, dim, index))


def places_for(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Where along `dim` each element of `source` goes, if its slices go to those at `index`."""
    places = laid_out(input, dim, index)
    if surely_differ(source.shape, places.shape):
        raise ShapeError(f"source must have shape {tuple(places.shape)}, not {tuple(source.shape)}")
    return places


def _additions(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand
) -> tuple[Tensor, Operand]:
    return places_for(input, dim, index, source), scaled(source, alpha, source)


@library_function
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1
) -> Tensor:
    """`input`, with the slices of `alpha * source` added along `dim` at `index`."""
    return ops.scatter_add(input, dim, *_additions(input, dim, index, source, alpha))


@library_function
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1
) -> Tensor:
    """`index_add`, in place."""
    return ops.scatter_add_(input, dim, *_additions(input, dim, index, source, alpha))


@library_function
def flip(input: Tensor, *dims: Dims) -> Tensor:
    """A copy with the order along each of `dims` reversed."""
    axes = wrap_dims(spread(dims), input.ndim)
    if not axes or input.ndim == 0:
        return ops.clone(input)
    for axis in axes:
        size = input.shape[axis]
        input = index_select(input, axis, ops.sub(size - 1, ops.iota(size)))
    return input


@library_function
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """Shifts the elements round along `dims`, or along the flattened tensor."""
    amounts, axes = as_tuple(shifts), () if dims is None else as_tuple(dims)
    if len(amounts) != (len(axes) or 1):
        raise ShapeError(f"shifts {shifts} and dims {dims} differ in length")
    if not axes:
        return ops.reshape(roll(ops.reshape(input, -1), amounts, 0), input.shape)
    for amount, axis in zip(amounts, axes, strict=True):
        size = input.shape[wrap_dim(axis, input.ndim)]
        input = index_select(input, axis, ops.remainder(ops.sub(ops.iota(size), amount), size))
    return input


def _diagonals(input: Tensor) -> Tensor:
    """How far each element of a matrix lies above the main diagonal."""
    check_matrices(input)
    rows, columns = input.shape[-2:]
    return ops.iota(columns) - ops.unsqueeze(ops.iota(rows), 1)


@library_function
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros above its `diagonal`-th diagonal."""
    return ops.where(ops.le(_diagonals(input), diagonal), input, False)


@library_function
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros below its `diagonal`-th diagonal."""
    return ops.where(ops.ge(_diagonals(input), diagonal), input, False)


concat = alias("concat", cat)
concatenate = alias("concatenate", cat)
