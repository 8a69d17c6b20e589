"""`x[key]` and `x[key] = value`.

As in PyTorch, ints, slices, None and Ellipsis are applied first, and give a view. What is left
are tensors of positions, which are broadcast together. A mask stands for the positions that hold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import HOST, devices, moved, on_device
from proa.functions._arguments import (
    as_scalar,
    is_array,
    replaced,
    surely_differ,
    surely_equal,
)
from proa.functions._calls import blame
from proa.functions._data import as_tensor
from proa.functions._movement import along, line_of
from proa.functions._selection import true_positions
from proa.rules.dtypes import bool_, int32, int64

# The index tensors of a key, each with the first dimension of the view that it applies to.
_Picks = list[tuple[int, Tensor]]

_ERRORS = (TypeError, ValueError, IndexError, RuntimeError)
_BASIC = frozenset({int, slice, type(None), type(...)})
_FEW_COLUMNS = 8


def get_item(input: Tensor, key: Any) -> Tensor:
    if devices and _C.chosen_device() != input._device:
        with on_device(input._device):
            return get_item(input, key)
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
    if devices and _C.chosen_device() != input._device:
        with on_device(input._device):
            return set_item(input, key, value)
    try:
        if type(key) is Tensor and type(value) is Tensor and _are_rows(input, key, value):
            ones = (1,) * (input.ndim - 1)
            rows = ops.reshape(ops.wrap_index(key, input.shape[0], 0), (-1, *ones))
            ops.scatter_(input, 0, rows, value)
            return
        view, picks = _locate(input, key)
        is_data = hasattr(value, "__len__")
        source = as_tensor(value, input.dtype) if is_data else as_scalar(value, input.dtype)
        _write(view, picks, source)
    except _ERRORS as error:
        blame("indexing", error)
        raise


def _are_rows(input: Tensor, index: Tensor, value: Tensor) -> bool:
    """Whether `input[index] = value` writes whole rows, with nothing to broadcast or cast."""
    fits = index.ndim == 1 and index.dtype is int64 and value.dtype is input.dtype
    fits = fits and index._device == input._device
    if not fits or not input.ndim or _C.recorder_for(input) or _C.recorder_for(value):
        return False
    return not _C.recorder_for(index) and value.shape == (*index.shape, *input.shape[1:])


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
            index = moved(item, view._device) if item._device == HOST else item
            picks.insert(0, (dim - view.ndim, index))  # counted from the end, which stays put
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
        position = ops.wrap_index(index, view.shape[dim], dim)
        selected: Tensor = recorder.record_select(view, dim, position)
        return selected
    return ops.select(view, dim, index.item())


def _trimmed(value: Tensor, ndim: int) -> Tensor:
    """Without the leading dimensions of size 1 that take it beyond `ndim`."""
    while value.ndim > ndim and surely_equal(value.shape[0], 1):
        value = ops.select(value, 0, 0)
    return value


def _check_fit(mask: Tensor, covered: Sequence[int]) -> None:
    if surely_differ(mask.shape, covered):
        raise IndexError(f"a mask of shape {tuple(mask.shape)} does not fit {tuple(covered)}")


def _write(view: Tensor, picks: _Picks, value: Tensor) -> None:
    if not picks:
        ops.copy_(view, _trimmed(value, view.ndim))
        return
    (dim, mask), *others = picks
    after = view.ndim - dim - mask.ndim
    if others or mask.dtype is not bool_ or _trimmed(value, after).ndim > after:
        _Selection(view, picks).write(value)
        return
    # One value for every position needs no count of them, so no shape depends on data.
    covered = view.shape[dim : dim + mask.ndim]
    _check_fit(mask, covered)
    chosen = ops.reshape(mask, (*covered, *[1] * after))
    ops.copy_(view, ops.where(chosen, _trimmed(value, after), view))


def add_to_item(input: Tensor, key: Any, value: Tensor) -> None:
    """`input[key] += value`, but a position that is given twice is added to twice."""
    view, picks = _locate(input, key)
    if picks:
        _Selection(view, picks).write(value, accumulate=True)
    else:
        ops.add_(view, _trimmed(value, view.ndim))


class _Selection:
    """The elements that tensors of positions and masks pick from a view.

    The picked dimensions are brought together and merged into one, `axis`; `index` points into it.
    """

    def __init__(self, view: Tensor, picks: _Picks) -> None:
        sizes = tuple(view.shape)
        picked = [d for dim, index in picks for d in range(dim, dim + _width(index))]
        others = [dim for dim in range(view.ndim) if dim not in picked]
        # Adjacent indices keep their place, and others go first.
        adjacent = all(a + _width(index) == b for (a, index), (b, _) in pairwise(picks))
        self.axis = picks[0][0] if adjacent else 0
        order = others[: self.axis] + picked + others[self.axis :]
        self.view = view if order == sorted(order) else ops.permute(view, order)
        self.index = _merged(sizes, picks)
        rest = [sizes[dim] for dim in others]
        count = math.prod([sizes[dim] for dim in picked])
        self.merged_shape = (*rest[: self.axis], count, *rest[self.axis :])
        self.merged = self.view if len(picked) == 1 else ops.reshape(self.view, self.merged_shape)
        self.shape = replaced(self.merged_shape, self.axis, *self.index.shape)

    def read(self) -> Tensor:
        result = ops.gather(self.merged, self.axis, along(self.index, self.merged_shape, self.axis))
        return result if self.index.ndim == 1 else ops.reshape(result, self.shape)

    def write(self, value: Tensor, accumulate: bool = False) -> None:
        """Where a position is given twice, the last value wins."""
        axis, merged = self.axis, self.merged
        values = ops.expand(_trimmed(value, len(self.shape)), self.shape)
        values = ops.reshape(values, replaced(self.merged_shape, axis, math.prod(self.index.shape)))
        if accumulate:
            ops.scatter_add_(merged, axis, along(self.index, self.merged_shape, axis), values)
        else:
            ops.scatter_(merged, axis, line_of(self.index, merged.ndim, axis), values)
        if merged is not self.view and merged._base is None:  # merging had to copy
            ops.copy_(self.view, ops.reshape(merged, self.view.shape))


def _merged(shape: Sequence[int], picks: _Picks) -> Tensor:
    """The row-major positions that several indices name together."""
    positions = []
    for dim, index in picks:
        if index.dtype is bool_:
            _check_fit(index, shape[dim : dim + index.ndim])
            positions.append(true_positions(index))
        else:
            positions.append(ops.wrap_index(index, shape[dim], dim))
    total = positions[0]
    for (dim, index), within in zip(picks[1:], positions[1:], strict=True):
        try:
            total = ops.add(ops.mul(total, math.prod(shape[dim : dim + _width(index)])), within)
        except ShapeError:
            shapes = [tuple(index.shape) for index in positions]
            raise IndexError(f"indices of shapes {shapes} do not broadcast") from None
    return total
