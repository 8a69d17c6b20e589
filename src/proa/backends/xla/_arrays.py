"""Tensors while they are printed: values of the text, seen through a transposition and a broadcast.

A view prints nothing until an op needs the elements in some order. So what lies between two
convolutions keeps their channels last, a product reads a transposed operand where it lies, and an
index that was expanded over a row stays one number.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from proa.backends.xla._text import Function, Sizes, Ssa, integers
from proa.compiler._body import limits
from proa.rules.dtypes import DType, bool_, float32, int64

Bounds: TypeAlias = tuple[float, float]
Operand: TypeAlias = "Array | float"

# XLA rewrites these ops where an operand has one of these origins, in ways that change the result:
# a * b + c is rounded once, (a + 1e8) - 1e8 becomes a, and exp(a) * exp(b) becomes exp(a + b).
# A "scaling" is a product with a broadcast, and a "shift" a sum with a constant.
_REWRITTEN_AFTER = {
    "add": ("multiply", "scaling", "shift"),
    "subtract": ("multiply", "scaling", "shift"),
    "multiply": ("scaling", "exponential"),
    "divide": ("divide", "exponential", "sqrt", "power"),
    "log": ("exponential", "sqrt", "power"),
    "sqrt": ("multiply",),
    "power": ("exponential", "power"),
}
_ON_BOUNDS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}


def _operator(name: str) -> Callable[[Array, Operand], Array]:
    return lambda left, right: apply(name, left, right)


def _comparison(direction: str) -> Callable[[Array, Operand], Array]:
    return lambda left, right: compare(direction, left, right)


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    function: Function
    held: Ssa
    shape: Sizes
    axes: Sizes  # those of `shape` that `held` has, in its order; never one of size 1
    bounds: Bounds | None = None  # where known, the least and the greatest element
    origin: str = ""  # the op that made it, for `_REWRITTEN_AFTER`

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __truediv__(self, divisor: Operand) -> Array:
        return divide(self, divisor)

    def __invert__(self) -> Array:
        return apply("not", self)

    @property
    def dtype(self) -> DType:
        return self.held.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def number(self) -> float | None:
        """What every element is known to be."""
        return self.bounds[0] if self.bounds and self.bounds[0] == self.bounds[1] else None

    @property
    def order(self) -> Sizes:
        """All the axes, in an order that needs no transposition."""
        held = iter(self.axes)
        return tuple([next(held) if axis in self.axes else axis for axis in range(self.ndim)])

    def is_nan(self) -> Array:
        return self.differs(self) if self.dtype.is_floating_point else full(self.function, 0, bool_)

    def sizes(self, axes: Iterable[int]) -> Sizes:
        return tuple([self.shape[axis] for axis in axes])

    def stored(self, order: Sequence[int] | None = None) -> Ssa:
        """A value with these axes, among which are all that it varies along. By default, all."""
        order = range(self.ndim) if order is None else order
        held, function = self.held, self.function
        present = tuple([axis for axis in order if axis in self.axes])
        if present != self.axes:
            held = function.transpose(held, tuple(map(self.axes.index, present)))
        type_ = self.sizes(order), self.dtype
        if len(present) == len(order):
            return held
        if all(self.shape[axis] == 1 for axis in order if axis not in present):
            return function.reshape(held, self.sizes(order))
        places = integers(map(order.index, present))
        return function.one("broadcast_in_dim", [held], type_, broadcast_dimensions=places)

    def permuted(self, dims: Sequence[int]) -> Array:
        return replace(self, shape=self.sizes(dims), axes=tuple(map(dims.index, self.axes)))

    def expanded(self, shape: Sizes) -> Array:
        if shape == self.shape:
            return self
        added = len(shape) - self.ndim
        return replace(self, shape=shape, axes=tuple([axis + added for axis in self.axes]))

    def compact(self) -> Array:
        """With size 1 along each axis that it is only repeated along."""
        sizes = [size if a in self.axes or size == 0 else 1 for a, size in enumerate(self.shape)]
        return replace(self, shape=tuple(sizes))

    def reshaped(self, shape: Sizes) -> Array:
        if not self.axes:
            return replace(self, shape=shape)
        groups = list(_groups(self.shape, shape))
        axes: list[int] = []
        rest = self.axes
        while rest:
            sources, targets = next(group for group in groups if rest[0] in group[0])
            if rest[: len(sources)] != sources:
                return self.laid_out().reshaped(shape)
            axes += targets
            rest = rest[len(sources) :]
        sizes = tuple([shape[axis] for axis in axes])
        return replace(
            self, held=self.function.reshape(self.held, sizes), shape=shape, axes=tuple(axes)
        )

    def laid_out(self, order: Sequence[int] | None = None) -> Array:
        """The same tensor, held whole with its axes in that order."""
        axes = tuple([axis for axis in order or range(self.ndim) if self.shape[axis] != 1])
        return replace(self, held=self.stored(axes), axes=axes)

    def sliced(self, dim: int, start: int, count: int, step: int = 1) -> Array:
        shape = with_size(self.shape, dim, count)
        if count == 0:
            return full(self.function, 0, self.dtype, shape)
        if dim not in self.axes or shape == self.shape:
            return replace(self, shape=shape)
        end = start + (count - 1) * step + 1
        held = self.function.one(
            "slice",
            [self.held],
            (tuple([shape[axis] for axis in self.axes]), self.dtype),
            start_indices=integers([start * (axis == dim) for axis in self.axes]),
            limit_indices=integers([end if axis == dim else shape[axis] for axis in self.axes]),
            strides=integers([step if axis == dim else 1 for axis in self.axes]),
        )
        return self.moved(held, shape, self.axes)

    def cropped(self, shape: Sizes) -> Array:
        """The corner of that shape."""
        corner = self
        for dim, size in enumerate(shape):
            corner = corner.sliced(dim, 0, size)
        return corner

    def moved(self, held: Ssa, shape: Sizes, order: Sequence[int]) -> Array:
        """`wrap`, for a value that has some of this one's elements."""
        return replace(
            wrap(self.function, held, shape, order), bounds=self.bounds, origin=self.origin
        )

    def within(self, least: float, greatest: float) -> Array:
        return replace(self, bounds=(least, greatest))


def wrap(
    function: Function, held: Ssa, shape: Sizes | None = None, order: Sequence[int] | None = None
) -> Array:
    """The tensor of `shape` whose axes `held` has in that order. By default, `held` as it is."""
    shape = held.shape if shape is None else shape
    if 0 in shape:
        return full(function, 0, held.dtype, shape)
    axes = tuple([a for a in (range(len(shape)) if order is None else order) if shape[a] != 1])
    return Array(function, function.reshape(held, tuple([shape[a] for a in axes])), shape, axes)


def full(function: Function, number: float, dtype: DType, shape: Sizes = ()) -> Array:
    """`number` must be one of `dtype`'s, unless that is float32."""
    if dtype.is_floating_point and dtype.itemsize == 2:
        held = function.one("convert", [function.constant(number, float32)], ((), dtype))
        return Array(function, held, shape, (), (number, number))
    if dtype is float32:
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    return Array(function, function.constant(number, dtype), shape, (), (number, number))


def iota(function: Function, shape: Sizes, dim: int, dtype: DType = int64) -> Array:
    """Each element's position along `dim`."""
    size = shape[dim]
    if size < 2:
        return full(function, 0, dtype, shape)
    held = function.one("iota", (), ((size,), dtype), iota_dimension="0 : i64")
    return Array(function, held, shape, (dim,), (0, size - 1))


def with_size(shape: Sizes, dim: int, size: int) -> Sizes:
    return (*shape[:dim], size, *shape[dim + 1 :])


def common_order(arrays: Sequence[Array]) -> Sizes:
    """That of the largest. Among equals, images keep the order that a convolution gave them."""

    def weight(array: Array) -> tuple[int, bool]:
        is_turned = list(array.axes) != sorted(array.axes)
        return math.prod(array.held.shape), is_turned == (len(array.axes) > 2)

    return max(arrays, key=weight).order


def mapped(name: str, arrays: Sequence[Array], dtype: DType, **attributes: object) -> Array:
    """An elementwise op, computed only along the axes that some operand varies along."""
    shape, axes = arrays[0].shape, arrays[0].axes
    if any(array.shape != shape or array.axes != axes for array in arrays):
        columns = itertools.zip_longest(*[array.shape[::-1] for array in arrays], fillvalue=1)
        shape = tuple([max(sizes) if min(sizes) else 0 for sizes in columns])[::-1]
        arrays = [array.expanded(shape) for array in arrays]
        axes = tuple([a for a in common_order(arrays) if any(a in x.axes for x in arrays)])
    function, operands = arrays[0].function, [array.stored(axes) for array in arrays]
    held = function.one(name, operands, (operands[0].shape, dtype), **attributes)
    return Array(function, held, shape, axes)


def apply(name: str, *operands: Operand) -> Array:
    """An elementwise op whose operands and result have one dtype."""
    arrays = _lifted(operands)
    dtype = arrays[0].dtype
    if not dtype.is_floating_point:
        return replace(mapped(name, arrays, dtype), bounds=_bounds(name, arrays))
    origin, risky = name, _REWRITTEN_AFTER.get(name, ())
    if name == "negate":
        origin = arrays[0].origin
    elif name == "multiply" and any(len(x.axes) < max(len(y.axes) for y in arrays) for x in arrays):
        origin = "scaling"
    elif name in ("add", "subtract") and not all(array.axes for array in arrays):
        origin = "shift"
    arrays = [_fenced(array) if array.origin in risky else array for array in arrays]
    return replace(mapped(name, arrays, dtype), origin=origin)


def divide(dividend: Operand, divisor: Operand) -> Array:
    """XLA would multiply by the reciprocal of a constant or broadcast, and 49 / 49 not be 1."""
    top, bottom = _lifted((dividend, divisor))
    fraction, exponent = math.frexp(bottom.number or 0)
    has_exact_reciprocal = abs(fraction) == 0.5 and abs(exponent) < 100
    if top.number is None and not has_exact_reciprocal:
        # Where the dividend is NaN any divisor will do, which makes this one as large as that.
        bottom = where(top.is_nan(), top, bottom)
    return apply("divide", top, bottom)


def compare(direction: str, left: Operand, right: Operand) -> Array:
    a, b = _lifted((left, right))
    attribute = f"#stablehlo<comparison_direction {direction}>"
    result = mapped("compare", [a, b], bool_, comparison_direction=attribute)
    if a.bounds and b.bounds and not a.dtype.is_floating_point:
        least, greatest = a.bounds[0] - b.bounds[1], a.bounds[1] - b.bounds[0]
        gaps = (least, greatest, min(max(least, 0), greatest))
        answers = [getattr(operator, direction.lower())(gap, 0) for gap in gaps]
        return result.within(min(answers), max(answers))
    return result


def where(condition: Array, chosen: Operand, otherwise: Operand) -> Array:
    a, b = _lifted((chosen, otherwise))
    result = mapped("select", [condition, a, b], a.dtype)
    if a.bounds and b.bounds and not a.dtype.is_floating_point:
        return result.within(min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1]))
    return result


def _fenced(array: Array) -> Array:
    """The same numbers, from an op that neither XLA nor LLVM sees through."""
    return where(array.is_nan(), math.nan, array)


def _lifted(operands: Sequence[Operand]) -> list[Array]:
    like = next(x for x in operands if isinstance(x, Array))
    return [x if isinstance(x, Array) else full(like.function, x, like.dtype) for x in operands]


def _bounds(name: str, arrays: Sequence[Array]) -> Bounds | None:
    combine = _ON_BOUNDS.get(name)
    if arrays[0].dtype is bool_:
        combine = {"and": min, "or": max}.get(name)
    if combine is None or arrays[0].bounds is None or arrays[1].bounds is None:
        return None
    corners = [combine(a, b) for a in arrays[0].bounds for b in arrays[1].bounds]
    lowest, highest = limits(arrays[0].dtype)
    least, greatest = min(corners), max(corners)
    return (least, greatest) if lowest <= least and greatest <= highest else None


def _groups(source: Sizes, target: Sizes) -> Iterator[tuple[Sizes, Sizes]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    remaining = ((axis, size) for axis, size in enumerate(target) if size != 1)
    sources: list[int] = []
    targets: list[int] = []
    had = made = 1
    for axis, size in enumerate(source):
        if size == 1:
            continue
        sources.append(axis)
        had *= size
        while made < had:
            new_axis, new_size = next(remaining)
            targets.append(new_axis)
            made *= new_size
        if made == had:
            yield tuple(sources), tuple(targets)
            sources, targets = [], []
