"""More views: broadcasts, uneven splits, windows, and explicit strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._size import Size
from proa.functions._arguments import Dims, as_tuple, spread, surely_differ, wrap_dim
from proa.functions._calls import alias, library_function
from proa.functions._movement import with_ndim
from proa.functions._shapes import contiguous, is_contiguous, squeeze, t
from proa.rules.dtypes import bool_

__all__ = [
    "as_strided",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_shapes",
    "broadcast_tensors",
    "dsplit",
    "hsplit",
    "ravel",
    "swapaxes",
    "swapdims",
    "tensor_split",
    "vsplit",
]


@library_function
def broadcast_shapes(*shapes: Dims) -> Size:
    """The shape to which all of `shapes` broadcast."""
    # Left to an op, which knows symbolic sizes too. The last size of 0 spares it all work.
    total = ops.full((0,), False, bool_)
    for shape in shapes:
        try:
            total = ops.add(total, ops.full((*as_tuple(shape), 0), False, bool_))
        except ShapeError:
            raise ShapeError(f"shapes {list(map(as_tuple, shapes))} do not broadcast") from None
    return Size(total.shape[:-1])


@library_function
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape to which they all broadcast."""
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple(ops.expand(tensor, shape) for tensor in tensors)


def _each(tensors: tuple[Any, ...], change: Callable[[Tensor], Tensor]) -> Any:
    is_alone = len(tensors) == 1 and isinstance(tensors[0], Tensor)
    return change(tensors[0]) if is_alone else tuple(map(change, spread(tensors)))  # type: ignore[arg-type]


@library_function
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor; one that is 0-d as a vector."""
    return _each(tensors, lambda x: with_ndim(x, 1))


@library_function
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor; one of fewer dimensions as a matrix of one row."""
    return _each(tensors, lambda x: with_ndim(x, 2))


@library_function
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor; one of fewer dimensions as its `atleast_2d`, with a last dimension of 1."""
    return _each(tensors, lambda x: x if x.ndim > 2 else ops.unsqueeze(with_ndim(x, 2), 2))


@library_function
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return ops.reshape(contiguous(input), -1)


@library_function
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, by NumPy's name."""
    return ops.transpose(input, axis0, axis1)


@library_function
def tensor_split(
    input: Tensor, indices_or_sections: Dims | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of the pieces between the given indices, or of so many nearly equal pieces."""
    if input.ndim == 0:
        raise ShapeError("a 0-d tensor cannot be split")
    size, cuts = input.shape[wrap_dim(dim, input.ndim)], indices_or_sections
    points = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if not isinstance(points, Sequence):
        if points <= 0:
            raise ValueError(f"the number of sections must be positive, but is {points}")
        # The first `size % points` pieces are one longer.
        lengths = [(size + points - 1 - piece) // points for piece in range(points - 1)]
        points = list(accumulate(lengths))
    return tuple(ops.slice(input, dim, *bounds) for bounds in pairwise([0, *points, size]))


def _split_evenly(input: Tensor, cuts: Dims, dim: int, ndim: int) -> tuple[Tensor, ...]:
    if input.ndim < ndim:
        raise ShapeError(f"input needs {ndim} dimensions, but has shape {tuple(input.shape)}")
    pieces = tensor_split(input, cuts, dim)
    if isinstance(cuts, int) and surely_differ(pieces[0].shape, pieces[-1].shape):
        raise ShapeError(f"dim {dim} of shape {tuple(input.shape)} has no {cuts} equal pieces")
    return pieces


@library_function
def vsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 0. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 0, 2)


@library_function
def hsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 1, or along a vector. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, int(input.ndim > 1), 1)


@library_function
def dsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 2. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 2, 3)


def storage_offset(input: Tensor) -> int:
    """How many elements after the start of its base a view starts."""
    if (base := input._base) is None:
        return 0
    if recorder := _C.recorder_for(input):
        recorder.refuse("a view's place in memory cannot be captured; use the tensor that it views")
    return max(input.data_ptr() - base.data_ptr(), 0) // input.dtype.itemsize


def _memory_of(input: Tensor) -> Tensor | None:
    """A vector of the elements in the order of their addresses, unless they leave gaps."""
    strides = input._strides
    ordered = ops.permute(input, sorted(range(input.ndim), key=lambda dim: -strides[dim]))
    return ops.reshape(ordered, -1) if is_contiguous(ordered) else None


@library_function
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the memory of `input`, or of the tensor that it views, with these strides."""
    if len(size) != len(stride):
        raise ShapeError(f"size {tuple(size)} and stride {tuple(stride)} differ in length")
    if storage_offset is None and (memory := _memory_of(input)) is not None:
        reach = sum((length - 1) * step for length, step in zip(size, stride, strict=True))
        spare = memory.shape[0] - reach
        if not isinstance(spare, int) or spare > 0:
            return ops.lattice(memory, size, stride, (0,))
    memory = _memory_of(input if input._base is None else input._base)
    if memory is None:
        raise ShapeError(f"memory with the strides {input._strides} has gaps; use a clone of it")
    start = input.storage_offset() if storage_offset is None else storage_offset
    return ops.lattice(memory, size, stride, (start,))


def _reshaping(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that makes a tensor become a view of itself."""
    name = view.__name__

    def body(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        advice = f"use x = x.{name}(...)"
        if recorder := _C.recorder_for(input):
            recorder.refuse(f"changing a shape in place cannot be captured; {advice}")
        if input.requires_grad:
            raise NotImplementedError(f"a tensor that requires grad is not supported; {advice}")
        result = view(input, *args, **kwargs)
        ops.copy_(input, input)  # counts as a write, so that a graph which saved it notices
        input.data = result
        return input

    body.__name__, body.__doc__ = f"{name}_", f"`{name}`, in place."
    return library_function(body)


squeeze_ = _reshaping(squeeze)
swapdims = alias("swapdims", ops.transpose)
t_ = _reshaping(t)
transpose_ = _reshaping(ops.transpose)
unfold = alias("unfold", ops.sliding_windows)
unsqueeze_ = _reshaping(ops.unsqueeze)
