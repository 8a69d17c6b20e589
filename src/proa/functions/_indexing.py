"""`x[key]` and `x[key] = value`.

As in PyTorch, ints, slices, None and Ellipsis are applied first, and give a view. What is left
are tensors of positions, which are broadcast together, or a boolean mask.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    as_scalar,
    cast_to,
    is_array,
    replaced,
    surely_differ,
    surely_equal,
)
from proa.functions._calls import blame
from proa.functions._data import as_tensor
from proa.functions._movement import along
from proa.rules.dtypes import bool_, int32, int64

# The index tensors of a key, each with the first dimension of the view that it applies to.
_Picks = list[tuple[int, Tensor]]

_ERRORS = (TypeError, ValueError, IndexError, RuntimeError)
_BASIC = frozenset({int, slice, type(None), type(...)})
_FEW_COLUMNS = 8
_ADDRESS_BITS = 48  # no tensor in memory has more elements than these can count


def get_item(input: Tensor, key: Any) -> Tensor:
    try:
        if type(key) is tuple and key and type(key[-1]) is list and _names_columns(key):
            columns = [_locate(input, (*key[:-1], column, None))[0] for column in key[-1]]
            return ops.cat(columns, -1 if ... in key[:-1] else len(key) - 1)
        view, picks = _locate(input, key)
        if picks:
            return _Selection(view, picks).read()
        return ops.reshape(view, view.shape) if view is input else view
    except _ERRORS as error:
        blame("indexing", error)
        raise


def set_item(input: Tensor, key: Any, value: Any) -> None:
    try:
        view, picks = _locate(input, key)
        is_data = hasattr(value, "__len__")
        source = as_tensor(value, input.dtype) if is_data else as_scalar(value, input.dtype)
        if not picks:
            ops.copy_(view, _trimmed(source, view.ndim))
        elif len(picks) == 1 and picks[0][1].dtype is bool_:
            _write_masked(view, *picks[0], source)
        else:
            _Selection(view, picks).write(source)
    except _ERRORS as error:
        blame("indexing", error)
        raise


def _names_columns(key: tuple[Any, ...]) -> bool:
    """Whether the key is like `[:, [0, 2]]`. Unlike a gather, slices of columns can be fused."""
    *leading, columns = key
    is_short = 0 < len(columns) <= _FEW_COLUMNS and all(type(i) is int for i in columns)
    return is_short and all(type(item) is slice or item is ... for item in leading)


def _locate(input: Tensor, key: Any) -> tuple[Tensor, _Picks]:
    """Applies the basic part of a key: from its end, so that errors count dims as the user does."""
    items = key if type(key) is tuple else _items(key)
    dim = 0
    for item in items:
        kind = type(item)
        if kind is not slice and kind is not int:
            items, dim = _normalised(items, input.ndim)
            break
        dim += 1
    if dim > input.ndim:
        raise IndexError(f"{dim} indices are too many for a tensor of shape {tuple(input.shape)}")
    view = input
    picks: _Picks = []
    for item in items[::-1]:
        if type(item) is slice:
            dim -= 1
            start, end, step = item.start, item.stop, item.step
            if start is not None or end is not None or step is not None:
                end = view.shape[dim] if end is None else end
                view = ops.slice(view, dim, 0 if start is None else start, end, step)
        elif item is None:
            view = ops.unsqueeze(view, dim)
        elif isinstance(item, Tensor) and (item.ndim or item.dtype is bool_):
            dim -= _width(item)
            picks.insert(0, (dim - view.ndim, item))  # counted from the end, which stays put
        elif isinstance(item, Tensor):
            dim -= 1
            view = _select(view, dim, item)
        else:
            dim -= 1
            view = ops.select(view, dim, item)
    return view, picks and [(dim + view.ndim, index) for dim, index in picks]


def _items(key: Any) -> tuple[Any, ...]:
    if isinstance(key, list) and any(isinstance(i, Tensor | Sequence) or is_array(i) for i in key):
        # PyTorch reads such a list as a tuple of indices, and NumPy as one index.
        raise IndexError("a list of lists or tensors is ambiguous; use a tuple, or one tensor")
    return tuple(key) if isinstance(key, tuple) else (key,)


def _normalised(items: tuple[Any, ...], ndim: int) -> tuple[tuple[Any, ...], int]:
    """The items with lists as tensors and Ellipsis as slices, and how many dims they take up."""
    result: list[Any] = []
    taken, gap = 0, None
    for item in items:
        if item is ...:
            if gap is not None:
                raise IndexError("a key can hold only one Ellipsis")
            gap = len(result)
            continue
        if type(item) not in _BASIC:
            item = _as_index(item)
        result.append(item)
        taken += _width(item) if isinstance(item, Tensor) else item is not None
    if gap is not None and taken < ndim:
        result[gap:gap] = [slice(None)] * (ndim - taken)
        taken = ndim
    return tuple(result), taken


def _width(index: Tensor) -> int:
    return index.ndim if index.dtype is bool_ else 1


def _as_index(item: Any) -> Any:
    if not isinstance(item, Tensor):
        if isinstance(item, list | tuple | range | bool) or is_array(item):
            item = as_tensor(item, int64 if isinstance(item, Sequence) and not item else None)
        elif hasattr(item, "__index__"):
            return item
        else:
            raise IndexError(f"a {type(item).__name__} is not an index")
    if item.dtype not in (int64, int32, bool_):
        raise IndexError(f"an index must be int64, int32 or bool, but is {item.dtype.name}")
    return item


def _select(view: Tensor, dim: int, index: Tensor) -> Tensor:
    """A 0-d index counts as an int, and gives a view, even where its value is not known yet."""
    if recorder := _C.recorder_for(index):
        selected: Tensor = recorder.record_select(view, dim, _from_start(index, view.shape[dim]))
        return selected
    return ops.select(view, dim, index.item())


def _trimmed(value: Tensor, ndim: int) -> Tensor:
    """Without the leading dimensions of size 1 that take it beyond `ndim`."""
    while value.ndim > ndim and surely_equal(value.shape[0], 1):
        value = ops.select(value, 0, 0)
    return value


def _write_masked(view: Tensor, dim: int, mask: Tensor, value: Tensor) -> None:
    covered, after = view.shape[dim : dim + mask.ndim], view.ndim - dim - mask.ndim
    if surely_differ(mask.shape, covered):
        raise IndexError(f"a mask of shape {tuple(mask.shape)} does not fit {tuple(covered)}")
    value = _trimmed(value, after)
    if value.ndim > after:
        raise NotImplementedError(
            f"assigning a value of shape {tuple(value.shape)} through a mask is not supported;"
            " use where"
        )
    ops.copy_(view, ops.where(ops.reshape(mask, (*covered, *[1] * after)), value, view))


class _Selection:
    """The elements that tensors of positions pick from a view.

    The picked dimensions are brought together and merged into one, `axis`; `index` points into it.
    """

    def __init__(self, view: Tensor, picks: _Picks) -> None:
        if any(index.dtype is bool_ for _, index in picks):
            raise NotImplementedError(
                "selecting by a boolean mask gives a shape that depends on data, which is not"
                " supported; use where or masked_fill"
            )
        sizes = tuple(view.shape)
        picked = [dim for dim, _ in picks]
        others = [dim for dim in range(view.ndim) if dim not in picked]
        # Adjacent indices keep their place, and others go first.
        adjacent = not any(picked[0] < dim < picked[-1] for dim in others)
        self.axis = picked[0] if adjacent else 0
        order = others[: self.axis] + picked + others[self.axis :]
        self.view = view if order == sorted(order) else ops.permute(view, order)
        self.index = _merged(sizes, picks)
        self.count = math.prod([sizes[dim] for dim in picked])
        rest = [sizes[dim] for dim in others]
        self.merged_shape = (*rest[: self.axis], self.count, *rest[self.axis :])
        self.shape = replaced(self.merged_shape, self.axis, *self.index.shape)

    def read(self) -> Tensor:
        source = ops.reshape(self.view, self.merged_shape)
        result = ops.gather(source, self.axis, along(self.index, self.merged_shape, self.axis))
        return result if self.index.ndim == 1 else ops.reshape(result, self.shape)

    def write(self, value: Tensor) -> None:
        """Where a position is given twice, the last value wins."""
        axis, shape, index = self.axis, self.merged_shape, ops.reshape(self.index, -1)
        value = _trimmed(value, len(shape) - axis - 1)
        values = ops.expand(_trimmed(value, len(self.shape)), self.shape)
        if value.ndim < len(shape) - axis:  # the same for every position
            writers = _tally(index, ops.full(index.shape, 1, int64), self.count)
        else:
            writers = _last_writers(index, self.count)
            values = ops.reshape(values, replaced(shape, axis, index.shape[0]))
            values = ops.cat([ops.full(replaced(shape, axis, 1), 0, value.dtype), values], axis)
            value = ops.gather(values, axis, along(writers, shape, axis))
        merged = ops.where(along(writers != 0, shape, axis), value, ops.reshape(self.view, shape))
        ops.copy_(self.view, ops.reshape(merged, self.view.shape))


def _merged(shape: Sequence[int], picks: _Picks) -> Tensor:
    """The row-major positions that several indices name together."""
    positions = [_from_start(index, shape[dim]) for dim, index in picks]
    if len(picks) == 1:
        return positions[0]
    total = ops.full((), 0, int64)
    for (dim, _), index in zip(picks, positions, strict=True):
        # Looked up, since one index out of range could otherwise hide in the total.
        line = (*[1] * dim, -1)
        found = ops.gather(ops.reshape(ops.iota(shape[dim]), line), dim, ops.reshape(index, line))
        try:
            total = ops.add(ops.mul(total, shape[dim]), ops.reshape(found, index.shape))
        except ShapeError:
            shapes = [tuple(index.shape) for _, index in picks]
            raise IndexError(f"indices of shapes {shapes} do not broadcast") from None
    return total


def _from_start(index: Tensor, size: int) -> Tensor:
    index = cast_to(index, int64)
    wrapped = ops.add(index, size)
    return ops.where((index < 0) & (wrapped >= 0), wrapped, index)


def _tally(index: Tensor, amounts: Tensor, count: int) -> Tensor:
    return ops.scatter_add(ops.full((count,), 0, int64), 0, index, amounts)


def _last_writers(index: Tensor, count: int) -> Tensor:
    """For each of `count` places, the last entry of `index` that names it, from 1; or else 0.

    Scattering can only add, so the maximum is found one bit at a time.
    """
    (length,) = index.shape
    entries = ops.iota(length) + 1
    last = ops.full((count,), 0, int64)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else _ADDRESS_BITS)):
        trial = last + (1 << bit)
        reached = ops.cast(entries >= ops.gather(trial, 0, index), int64)
        last = ops.where(_tally(index, reached, count) != 0, trial, last)
    return last
