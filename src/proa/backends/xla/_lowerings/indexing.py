"""Gathering and scattering. XLA clamps or drops a bad index, so each is checked first."""

from __future__ import annotations

from proa.backends.xla._arrays import Array, full, iota, where, with_size, wrap
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import Formula, folding, scalar_region
from proa.backends.xla._scalars import cast, widened
from proa.backends.xla._text import Sizes, integers, record
from proa.rules.dtypes import int64


def gathered(input: Array, dim: int, index: Array) -> Array:
    """`gather`, for indices in range. An index that is the same along a row reads it whole."""
    input = input.cropped(with_size(index.shape, dim, input.shape[dim]))
    if dim not in input.axes:
        return input.sliced(dim, 0, 1).expanded(index.shape)
    order = [axis for axis in input.order if axis in input.axes or axis in index.axes]
    picked = [axis for axis in order if axis in index.axes]
    paired = [axis for axis in picked if axis != dim]
    whole = [axis for axis in order if axis != dim and axis not in picked]
    result = [axis for axis in order if axis in picked or axis in whole]
    numbers = record(
        "gather",
        offset_dims=[result.index(axis) for axis in whole],
        collapsed_slice_dims=[order.index(dim)],
        operand_batching_dims=[order.index(axis) for axis in paired],
        start_indices_batching_dims=[picked.index(axis) for axis in paired],
        start_index_map=[order.index(dim)],
        index_vector_dim=len(picked),
    )
    held = input.function.one(
        "gather",
        [input.stored(order), index.stored(picked)],
        (index.sizes(result), input.dtype),
        dimension_numbers=numbers,
        slice_sizes=integers([input.shape[axis] if axis in whole else 1 for axis in order]),
    )
    return input.moved(held, index.shape, result)


def scattered(input: Array, dim: int, index: Array, src: Array, combine: Formula) -> Array:
    """`src` and `index` have one shape. Indices out of range are passed over."""
    order = [axis for axis in input.order if axis == dim or input.shape[axis] != 1]
    # A window must span its axis to be sure of its place, and `dim` is never part of one.
    picked = [a for a in order if a == dim or a in index.axes or src.shape[a] != input.shape[a]]
    paired = [axis for axis in picked if axis != dim]
    corner = input.cropped(with_size(src.shape, dim, input.shape[dim]))
    numbers = record(
        "scatter",
        update_window_dims=[i for i, axis in enumerate(order) if axis not in picked],
        inserted_window_dims=[order.index(dim)],
        input_batching_dims=[order.index(axis) for axis in paired],
        scatter_indices_batching_dims=[picked.index(axis) for axis in paired],
        scatter_dims_to_operand_dims=[order.index(dim)],
        index_vector_dim=len(picked),
    )
    function, target = input.function, corner.stored(order)
    (held,) = function.op(
        "scatter",
        [target, index.stored(picked), src.stored(order)],
        [target.type],
        [scalar_region([input.dtype] * 2, combine)],
        scatter_dimension_numbers=numbers,
    )
    if corner.shape != input.shape:
        origin = [function.constant(0, int64)] * len(order)
        operands = [input.stored(order), held, *origin]
        held = function.one("dynamic_update_slice", operands, operands[0].type)
    return wrap(function, held, input.shape, order)


@lowers("gather")
def gather(site: Site, input: Array, dim: int, index: Array) -> Array:
    input, index = _with_an_axis(input), _with_an_axis(index)
    _check_range(site, index, dim, input.shape[dim])
    if input.shape[dim] == 0:
        return full(site.function, 0, input.dtype)
    return gathered(input, dim, index).reshaped(site.shape)


@lowers("scatter_add", checks_inputs=True)
def scatter_add(site: Site, input: Array, dim: int, index: Array, src: Array) -> Array:
    return scatter_fold(site, input, dim, index, src.cropped(index.shape), "add")


@lowers("scatter", "scatter_fold", checks_inputs=True)
def scatter_fold(
    site: Site, input: Array, dim: int, index: Array, src: Array, combine: str = "last"
) -> Array:
    input, src = _with_an_axis(input), _with_an_axis(src)
    index = index.expanded(src.shape)
    _check_range(site, index, dim, input.shape[dim])
    if 0 in src.shape or 0 in input.shape:
        return input.reshaped(site.shape)
    if combine == "last":
        index = _last_writers(index, dim, input.shape[dim])
        result = scattered(input, dim, index, src, lambda _, new: [new])
    else:
        input, src = widened(input), widened(src)
        result = scattered(input, dim, index, src, folding(combine, input.dtype).step)
    return result.reshaped(site.shape)


@lowers("wrap_index")
def wrap_index(site: Site, index: Array, size: int, axis: int) -> Array:
    index = cast(index, int64)
    _check_range(site, index, axis, size, least=-size)
    # After a fault nothing is kept, and XLA clamps what is read: no later op need check again.
    return where(index < 0, index + size, index).within(0, max(size - 1, 0))


def _last_writers(index: Array, dim: int, size: int) -> Array:
    """`index`, but out of range where a later entry has the same place. XLA lets any one win."""
    if index.shape[dim] == 1:
        return index
    shape: Sizes = with_size(index.compact().shape, dim, index.shape[dim])
    places, turns = cast(index.cropped(shape), int64), iota(index.function, shape, dim)
    nobody = full(index.function, -1, int64, with_size(shape, dim, size))
    winners = scattered(nobody, dim, places, turns, folding("maximum", int64).step)
    return where(gathered(winners, dim, places).equals(turns), places, size).expanded(index.shape)


def _check_range(site: Site, index: Array, dim: int, size: int, least: int = 0) -> None:
    index = cast(index, int64)
    site.fail(
        (index < least) | (index >= size),
        IndexError,
        lambda found: f"index {found} is out of range for dim {dim} of size {size}",
        index,
    )


def _with_an_axis(array: Array) -> Array:
    return array.reshaped(array.shape or (1,))
