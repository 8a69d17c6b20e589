"""Strided reads and writes of a value that has a storage's elements in the order of memory."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

from proa.ir import Value, ops
from proa.rules.dtypes import int64
from proa.transforms._fitting import reshaped

Sizes = tuple[int, ...]


class Layout(NamedTuple):
    offset: int | Value  # a 0-d one, where it changes from run to run
    shape: Sizes
    strides: Sizes

    @property
    def order(self) -> list[int]:
        """The dimensions that move through memory, the slowest first."""
        moving = [d for d, size in enumerate(self.shape) if size != 1 and self.strides[d] != 0]
        return sorted(moving, key=lambda d: -self.strides[d])

    def sorted(self) -> Layout:
        order = self.order
        shape, strides = (tuple(xs[d] for d in order) for xs in (self.shape, self.strides))
        return Layout(self.offset, shape, strides)


class _Box(NamedTuple):
    """A layout as a slice along each dimension of the memory, when that has the shape `grid`."""

    grid: Sizes
    starts: Sizes
    sizes: Sizes


def viewed(content: Value, layout: Layout) -> Value:
    if 0 in layout.shape:
        return ops.full(layout.shape, 0, content.dtype)
    order, dense = layout.order, layout.sorted()
    box = _box(dense, _count(content))
    if box is None:
        value = ops.gather(reshaped(content, (_count(content),)), 0, _positions(dense))
    elif box.sizes == box.grid:
        value = content
    else:
        value = _slices(content, box)[-1]
    if order != sorted(order):
        value = ops.permute(reshaped(value, dense.shape), tuple(map(order.index, sorted(order))))
    narrow = tuple(size if d in order else 1 for d, size in enumerate(layout.shape))
    value = reshaped(value, narrow)
    return value if narrow == layout.shape else ops.expand(value, layout.shape)


def placed(value: Value, layout: Layout, old: Value | None) -> Value:
    """The content after a write of `value`, which fills all of it if there is no `old`."""
    order, dense = layout.order, layout.sorted()
    if order != sorted(order):
        value = reshaped(value, tuple(layout.shape[d] for d in sorted(order)))
        value = ops.permute(value, tuple(map(sorted(order).index, order)))
    if old is None:
        return value
    box = _box(dense, _count(old))
    if box is None:
        return _scattered(reshaped(value, (_count(value),)), _positions(dense), old)
    value = reshaped(value, box.sizes)
    for dim, around in reversed(list(enumerate(_slices(old, box)[:-1]))):
        if box.sizes[dim] != box.grid[dim]:
            value = ops.slice_scatter(around, value, dim, box.starts[dim], 1)
    return reshaped(value, old.shape)


def _box(layout: Layout, count: int) -> _Box | None:
    """`layout` is sorted."""
    if isinstance(layout.offset, Value):
        return None
    sizes, strides = layout.shape, layout.strides
    if not strides or strides[-1] != 1:
        sizes, strides = (*sizes, 1), (*strides, 1)
    grid, starts, span, rest = [], [], count, layout.offset
    for size, stride in zip(sizes, strides, strict=True):
        start, rest = divmod(rest, stride)
        if span % stride or start + size > span // stride:
            return None
        grid.append(span // stride)
        starts.append(start)
        span = stride
    return _Box(tuple(grid), tuple(starts), sizes)


def _slices(content: Value, box: _Box) -> list[Value]:
    """The whole grid, and then what is left after slicing each dimension in turn."""
    values = [reshaped(content, box.grid)]
    for dim, (whole, start, size) in enumerate(zip(*box, strict=True)):
        last = values[-1]
        values.append(last if size == whole else ops.slice(last, dim, start, start + size, 1))
    return values


def _positions(layout: Layout) -> Value:
    start = layout.offset
    positions = start if isinstance(start, Value) else ops.full((), start, int64)
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        steps = ops.mul(ops.iota(size), ops.full((), stride, int64))
        positions = ops.add(ops.unsqueeze(positions, -1), steps)
    return reshaped(positions, (_count(positions),))


def _scattered(value: Value, positions: Value, old: Value) -> Value:
    return reshaped(ops.scatter(reshaped(old, (_count(old),)), 0, positions, value), old.shape)


def _count(value: Value) -> int:
    return math.prod(cast(Sizes, value.shape))
