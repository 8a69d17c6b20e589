"""The StableHLO ops with regions or windows that several lowerings are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from proa.backends.xla._arrays import Array, Operand, apply, common_order, full, where, wrap
from proa.backends.xla._text import Function, Sizes, Ssa, integers, pairs
from proa.compiler._body import identity
from proa.rules.dtypes import DType, bool_, int64

Formula: TypeAlias = Callable[..., Sequence[Array]]

_COMBINERS = {"add": "add", "mul": "multiply", "maximum": "maximum", "minimum": "minimum"}
_ON_BOOLS = {"add": "or", "mul": "and", "maximum": "or", "minimum": "and"}


class Fold(NamedTuple):
    """`step` takes a scalar of each total and then one of each operand, in any order of the two."""

    starts: Sequence[float]
    step: Formula


class Window(NamedTuple):
    """Each field has a number for each of a tensor's last axes."""

    size: Sizes
    stride: Sizes
    near: Sizes
    far: Sizes
    dilation: Sizes


def folding(combine: str, dtype: DType) -> Fold:
    """The fold of an elementwise op that a rule names as its `combine`."""
    name = (_ON_BOOLS if dtype is bool_ else _COMBINERS)[combine]
    return Fold([identity(combine, dtype)], lambda a, b: [apply(name, a, b)])


def first_extreme(start: float, count: int, largest: bool, last_nan: bool = False) -> Fold:
    """Of elements and their positions below `count`. NaN beats every number."""

    def step(a: Array, i: Array, b: Array, j: Array) -> list[Array]:
        keeps = (a > b if largest else a < b) | (a.equals(b) & (i < j))
        if a.dtype.is_floating_point:
            keeps = keeps | (a.is_nan() & (~b.is_nan() | (i > j if last_nan else i < j)))
        return [where(keeps, a, b), where(keeps, i, j)]

    return Fold([start, count], step)


def scalar_region(dtypes: Sequence[DType], formula: Formula) -> str:
    def body(function: Function, arguments: list[Ssa]) -> list[Ssa]:
        return [x.held for x in formula(*[wrap(function, x) for x in arguments])]

    return Function("s").region([((), dtype) for dtype in dtypes], body)


def reduce(arrays: Sequence[Array], dims: Sequence[int], fold: Fold) -> list[Array]:
    """The results keep `dims`, with size 1."""
    first = arrays[0]
    shape = tuple([1 if axis in dims else size for axis, size in enumerate(first.shape)])
    function = first.function
    if 0 in first.shape:
        return [full(function, s, x.dtype, shape) for s, x in zip(fold.starts, arrays, strict=True)]
    if shape == first.shape:
        return list(arrays)
    varied = {axis for array in arrays for axis in array.axes}
    varied |= {axis for axis in dims if first.shape[axis] != 1}
    order = [axis for axis in common_order(arrays) if axis in varied]
    kept = [axis for axis in order if axis not in dims]
    removed = integers([i for i, axis in enumerate(order) if axis in dims])
    results = _folded("reduce", arrays, order, first.sizes(kept), fold, dimensions=removed)
    return [wrap(function, result, shape, kept) for result in results]


def total(array: Array, combine: str, dims: Sequence[int] | None = None) -> Array:
    """Along `dims`, which are kept, or else of all the elements."""
    if dims is None:
        return total(array, combine, range(array.ndim)).reshaped(())
    return reduce([array], dims, folding(combine, array.dtype))[0]


def reduce_windows(arrays: Sequence[Array], window: Window, fold: Fold) -> list[Array]:
    """The padding holds the fold's starts."""
    first, order = arrays[0], common_order(arrays)
    outer = first.ndim - len(window.size)
    counts = [
        (length + near + far - dilation * (size - 1) - 1) // stride + 1
        for length, size, stride, near, far, dilation in zip(
            first.shape[outer:], *window, strict=True
        )
    ]
    shape = (*first.shape[:outer], *counts)

    def spread(numbers: Sizes, elsewhere: int) -> list[int]:
        return [numbers[axis - outer] if axis >= outer else elsewhere for axis in order]

    results = _folded(
        "reduce_window",
        arrays,
        order,
        tuple([shape[axis] for axis in order]),
        fold,
        window_dimensions=integers(spread(window.size, 1)),
        window_strides=integers(spread(window.stride, 1)),
        window_dilations=integers(spread(window.dilation, 1)),
        padding=pairs(spread(window.near, 0), spread(window.far, 0)),
    )
    return [wrap(first.function, result, shape, order) for result in results]


def running(array: Array, dim: int, combine: str, reverse: bool = False) -> Array:
    """The fold of each element and all before it. XLA makes a tree of this form of window."""
    length, after = array.shape[dim], array.ndim - dim - 1
    ones, nothing = (1,) * (after + 1), (0,) * (after + 1)
    reach = (length - 1, *nothing[1:])
    near, far = (nothing, reach) if reverse else (reach, nothing)
    window = Window((length, *ones[1:]), ones, near, far, ones)
    return reduce_windows([array], window, folding(combine, array.dtype))[0]


def pad(
    array: Array, fill: Operand, near: Sizes, far: Sizes, between: Sizes | None = None
) -> Array:
    """Along the last axes. A negative side crops, and `between` parts the elements."""
    outer = (0,) * (array.ndim - len(near))
    near, far, between = outer + near, outer + far, outer + (between or (0,) * len(near))
    if not any(near + far + between):
        return array
    function, order = array.function, array.order
    filler = fill if isinstance(fill, Array) else full(function, fill, array.dtype)
    shape = tuple(
        [
            size + near[axis] + far[axis] + max(size - 1, 0) * between[axis]
            for axis, size in enumerate(array.shape)
        ]
    )
    held = function.one(
        "pad",
        [array.stored(order), filler.held],
        (tuple([shape[axis] for axis in order]), array.dtype),
        edge_padding_low=integers([near[axis] for axis in order]),
        edge_padding_high=integers([far[axis] for axis in order]),
        interior_padding=integers([between[axis] for axis in order]),
    )
    return wrap(function, held, shape, order)


def concatenate(arrays: Sequence[Array], dim: int) -> Array:
    first, order = arrays[0], common_order(arrays)
    length = sum(array.shape[dim] for array in arrays)
    shape = (*first.shape[:dim], length, *first.shape[dim + 1 :])
    held = first.function.one(
        "concatenate",
        [array.stored(order) for array in arrays],
        (tuple([shape[axis] for axis in order]), first.dtype),
        dimension=f"{order.index(dim)} : i64",
    )
    return wrap(first.function, held, shape, order)


def entry(array: Array, position: Array) -> Array:
    """`array[position]`, for a 0-d int64 that is in range."""
    function, sizes = array.function, (1, *array.shape[1:])
    if 0 not in array.axes:
        return array.sliced(0, 0, 1).reshaped(sizes[1:])
    operands = [array.stored(), *_corner(position, array.ndim)]
    held = function.one(
        "dynamic_slice", operands, (sizes, array.dtype), slice_sizes=integers(sizes)
    )
    return wrap(function, held).reshaped(sizes[1:])


def with_entry(array: Array, position: Array, value: Array) -> Array:
    """`array`, with `value` at that position of its first axis."""
    update = value.reshaped((1, *value.shape)).stored()
    operands = [array.stored(), update, *_corner(position, array.ndim)]
    function = array.function
    return wrap(function, function.one("dynamic_update_slice", operands, operands[0].type))


def loop(state: Sequence[Array], goes_on: Callable[..., Array], turn: Formula) -> list[Array]:
    """Replaces `state` by `turn(*state)` for as long as `goes_on(*state)` holds."""
    function, start = state[0].function, [array.stored() for array in state]
    types = [value.type for value in start]
    regions = [
        _block(function, start, lambda *arrays: [goes_on(*arrays)]),
        _block(function, start, turn),
    ]
    return [wrap(function, result) for result in function.op("while", start, types, regions)]


def repeat(first: int, end: int, state: Sequence[Array], turn: Formula) -> list[Array]:
    """`loop`, for `turn(i, *state)` with each i from `first` up to `end`."""
    if first >= end:
        return list(state)
    counter = full(state[0].function, first, int64)
    return loop([counter, *state], lambda i, *_: i < end, lambda i, *xs: [i + 1, *turn(i, *xs)])[1:]


def branch(condition: Array, chosen: Formula, otherwise: Formula) -> list[Array]:
    """Runs only one of two formulas, which take no arguments and give the same types."""
    function, results = condition.function, list[Array]()

    def noting() -> Sequence[Array]:
        results.extend(chosen())
        return results

    regions = [_block(function, (), noting), _block(function, (), otherwise)]
    types = [(result.shape, result.dtype) for result in results]
    return [wrap(function, x) for x in function.op("if", [condition.stored()], types, regions)]


def _block(function: Function, like: Sequence[Ssa], formula: Formula) -> str:
    def body(_: Function, arguments: list[Ssa]) -> list[Ssa]:
        return [x.stored() for x in formula(*[wrap(function, x) for x in arguments])]

    return function.region([value.type for value in like], body)


def _corner(position: Array, ndim: int) -> list[Ssa]:
    return [position.held, *[position.function.constant(0, position.dtype)] * (ndim - 1)]


def _folded(
    name: str,
    arrays: Sequence[Array],
    order: Sequence[int],
    sizes: Sizes,
    fold: Fold,
    **attributes: object,
) -> list[Ssa]:
    function, dtypes = arrays[0].function, [array.dtype for array in arrays]
    operands = [array.stored(order) for array in arrays]
    operands += [
        full(function, s, dtype).held for s, dtype in zip(fold.starts, dtypes, strict=True)
    ]
    region = scalar_region(dtypes * 2, fold.step)
    return function.op(name, operands, [(sizes, dtype) for dtype in dtypes], [region], **attributes)
