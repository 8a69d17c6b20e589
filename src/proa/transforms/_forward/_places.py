"""Where a value holds the rows of a batch of points, and where each op moves them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from proa.ir import OPS, OpDesc, Shape, ops
from proa.transforms._patterns import pieces_of_cat, places_of


class Place(NamedTuple):
    """Counted in row-major order along `axes`, row `before + i` depends on point i alone."""

    axes: tuple[int, ...]  # ascending, and none of size 1
    # Rows that were joined on, and depend on no point:
    before: int = 0
    after: int = 0

    def features(self, shape: Shape) -> tuple[int, ...]:
        return tuple([d for d in long_axes(shape) if d not in self.axes])

    def one_row(self, shape: Shape) -> Shape:
        return tuple([1 if d in self.axes else size for d, size in enumerate(shape)])


def long_axes(shape: Shape) -> tuple[int, ...]:
    return tuple([d for d, size in enumerate(shape) if size != 1])


def _broadcast_axis(op: OpDesc, position: int, axis: int) -> int | None:
    return axis + op.outputs[0].ndim - op.operands[position].ndim


def _axis_beside_dim(op: OpDesc, position: int, axis: int) -> int | None:
    return None if axis == op.descriptor.dim else axis


def _reduced_axis(op: OpDesc, position: int, axis: int) -> int | None:
    dims = op.descriptor.dim
    if axis in dims:
        return None
    return axis if op.descriptor.keepdim else axis - sum(d < axis for d in dims)


def _reshaped_axis(op: OpDesc, position: int, axis: int) -> int | None:
    axes = _reshaped_run(op, axis, axis)
    return axes[0] if len(axes) == 1 else None


def _reshaped_run(op: OpDesc, first: int, last: int) -> tuple[int, ...]:
    """The output's axes that hold exactly the input's from `first` to `last`, if any do."""

    def parts(shape: Shape, first: int, last: int) -> tuple[object, ...]:
        return tuple(map(ops.product, (shape[:first], shape[first : last + 1], shape[last + 1 :])))

    shape, wanted = op.outputs[0].shape, parts(op.operands[0].shape, first, last)
    axes = long_axes(shape)
    runs = (axes[i:j] for i in range(len(axes)) for j in range(i + 1, len(axes) + 1))
    return next((run for run in runs if parts(shape, run[0], run[-1]) == wanted), ())


def _multiplied_axis(op: OpDesc, position: int, axis: int) -> int | None:
    own, other = op.operands[position].ndim, op.operands[1 - position].ndim
    contracted = max(own - 1 - position, 0)
    if axis == contracted:
        return None
    return axis + op.outputs[0].ndim - own + (other == 1 and axis < contracted)


# Where an input's axis ends up in the output, or None if the op mixes places along it.
AXIS_RULES: dict[str, Callable[[OpDesc, int, int], int | None]] = {
    **{name: _broadcast_axis for name, info in OPS.items() if info.kind == "elementwise"},
    **dict.fromkeys(("partial", "clone", "reattach", "cast", "expand"), _broadcast_axis),
    **dict.fromkeys(("slice", "cat", "slice_scatter", "gather", "scatter_add"), _axis_beside_dim),
    "sum": _reduced_axis,
    "reshape": _reshaped_axis,
    "permute": lambda op, position, axis: op.descriptor.dims.index(axis),
    "matmul": _multiplied_axis,
}


def changes_rows(op: OpDesc, place: Place) -> bool:
    """Whether `op` joins rows on or cuts them off."""
    return op.type in ("cat", "slice") and op.descriptor.dim == place.axes[0]


def moved(op: OpDesc, position: int, place: Place) -> Place | None:
    """The place in the output of the rows of that input, or None if they do not stay apart."""
    if changes_rows(op, place):
        return _with_other_margins(op, position, place)
    source, out = op.operands[position].shape, op.outputs[0].shape
    axes = [
        to
        for axis in place.axes
        if (to := AXIS_RULES[op.type](op, position, axis)) is not None and out[to] == source[axis]
    ]
    if len(axes) == len(place.axes):
        return place._replace(axes=tuple(axes)) if axes == sorted(set(axes)) else None
    first, last = place.axes[0], place.axes[-1]
    if op.type != "reshape" or any(first < d < last for d in place.features(source)):
        return None
    run = _reshaped_run(op, first, last)
    return place._replace(axes=run) if run else None


def _with_other_margins(op: OpDesc, position: int, place: Place) -> Place | None:
    source, (dim, *inner) = op.operands[position].shape, place.axes
    size, new_size = source[dim], op.outputs[0].shape[dim]
    stride = ops.product(tuple([source[d] for d in inner]))
    if not (isinstance(size, int) and isinstance(new_size, int) and isinstance(stride, int)):
        return None
    if op.type == "cat" and (pieces := pieces_of_cat(op)):
        shift = pieces[position].places.start
    elif op.type == "slice" and (kept := places_of(op)) and kept.step == 1:
        shift = -kept.start
    else:
        return None
    before, after = place.before + shift * stride, place.after + (new_size - size - shift) * stride
    return Place(place.axes, before, after) if min(before, after) >= 0 and new_size != 1 else None
