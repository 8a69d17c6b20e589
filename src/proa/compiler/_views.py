"""Memory as the compiler sees it: flat buffers, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, cast

from proa.ir import contiguous_strides, ops
from proa.rules.dtypes import DType

Sizes: TypeAlias = tuple[int, ...]


class Buffer:
    """`size` elements of memory. Buffers compare by identity."""

    __slots__ = ("dtype", "size")

    def __init__(self, size: int, dtype: DType) -> None:
        self.size = size
        self.dtype = dtype


class Literal(Buffer):
    """One number, which needs no memory."""

    __slots__ = ("number",)

    def __init__(self, number: float, dtype: DType) -> None:
        super().__init__(1, dtype)
        self.number = number


class Counter(Buffer):
    """A buffer whose every element is its own position, which needs no memory either."""

    __slots__ = ()


class View(NamedTuple):
    """Strides and offset count elements."""

    buffer: Buffer
    shape: Sizes
    strides: Sizes
    offset: int = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_memory(self) -> bool:
        return type(self.buffer) is Buffer

    @property
    def is_whole(self) -> bool:
        """Whether it shows every element of its buffer once, in order."""
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != step:
                return False
            step *= size
        return step == self.buffer.size and self.offset == 0

    def broadcast(self, shape: Sizes) -> View:
        if shape == self.shape:
            return self
        own = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, shape, (0,) * (len(shape) - len(own)) + tuple(own), self.offset)

    def reshaped(self, shape: Sizes) -> View | None:
        """The same elements in another shape, unless no strides give them."""
        if shape == self.shape:
            return self
        strides = cast(Sizes, ops.reshaped_strides(self.shape, self.strides, shape))
        return (
            View(self.buffer, shape, strides, self.offset) if len(strides) == len(shape) else None
        )

    def permuted(self, axes: Sequence[int]) -> View:
        shape, strides = zip(*[(self.shape[d], self.strides[d]) for d in axes], strict=True)
        return View(self.buffer, shape, strides, self.offset)

    def unsqueezed(self, axis: int) -> View:
        axis %= len(self.shape) + 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        strides = (*self.strides[:axis], 0, *self.strides[axis:])
        return View(self.buffer, shape, strides, self.offset)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        stride = self.strides[axis]
        return View(
            self.buffer,
            replaced(self.shape, axis, count),
            replaced(self.strides, axis, stride * step),
            self.offset + start * stride,
        )

    def narrowed(self) -> View:
        """Without the repeats along axes of stride 0."""
        shape = [
            size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return self._replace(shape=tuple(shape))

    def refactored(self, shape: Sizes) -> View:
        """`reshaped`, for a shape that is known to have an axis end at each of the `breaks`."""
        if shape == self.shape:
            return self
        strides, block = [], 1
        for size in reversed(shape):
            strides.append(self.distance(block) if size > 1 else 0)
            block *= size
        return View(self.buffer, shape, tuple(strides[::-1]), self.offset)

    def distance(self, position: int) -> int:
        """How far the element at a row-major position lies from the first."""
        total = 0
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            position, index = divmod(position, size)
            total += index * stride
        return total

    def breaks(self) -> list[int]:
        """The lengths of the inner blocks at whose ends one stride stops describing the view."""
        found = []
        block, expected = 1, 0
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size == 1:
                continue
            if block > 1 and stride != expected:
                found.append(block)
            block, expected = block * size, stride * size
        return found


def replaced(sizes: Sizes, axis: int, *new: int) -> Sizes:
    return (*sizes[:axis], *new, *sizes[axis + 1 :])


def whole(buffer: Buffer, shape: Sizes) -> View:
    return View(buffer, shape, cast(Sizes, contiguous_strides(shape)))


def allocate(shape: Sizes, dtype: DType) -> View:
    return whole(Buffer(math.prod(shape), dtype), shape)


def filled(shape: Sizes, number: float, dtype: DType) -> View:
    return View(Literal(number, dtype), shape, (0,) * len(shape))


def common_shape(size: int, breaks: Iterable[int]) -> Sizes | None:
    """The shape of fewest axes in which views with these breaks all have strides, if any."""
    shape = []
    for block in sorted({*breaks, 1}, reverse=True):
        if size % block:
            return None
        shape.append(size // block)
        size = block
    return tuple(shape)
