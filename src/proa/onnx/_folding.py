"""Arithmetic on shapes, done during import on ints and symbolic sizes, so that it leaves no op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from proa.ir._sizes import may_equal, size_max, size_min
from proa.onnx._node import Node
from proa.onnx._values import Array, Known, dtype_of, element_type

_MOST_ELEMENTS = 64
# Some exporters pass shapes through these as floats.
_MOVES = ("Cast", "Slice", "Gather", "Squeeze", "Unsqueeze")

_Fold = Callable[..., Any]
_FOLDS: dict[str, _Fold] = {}


class _Open(Exception):
    """The result depends on the sizes that the symbols will have."""


def folded(node: Node) -> Known | None:
    """The node's output, if its inputs are a few known integers and it is of use in shapes."""
    fold = _FOLDS.get(node.op_type)
    if fold is None or not all(_is_foldable(x, node.op_type in _MOVES) for x in node.inputs):
        return None
    try:
        with np.errstate(all="raise"):
            result = fold(node, *[x.array for x in node.inputs if isinstance(x, Known)])
        if node.op_type == "Cast":
            return Known(result, dtype=dtype_of(node.attr("to")))
        is_sizes = np.asarray(result).dtype == object
        return (
            Known(result, dtype=node.dtype(node.op_type == "Where")) if is_sizes else Known(result)
        )
    except (_Open, ValueError, IndexError, TypeError, ArithmeticError):
        return None  # the op's converter takes over, and words any error


def _is_foldable(item: object, takes_floats: bool = False) -> bool:
    if not isinstance(item, Known):
        return item is None
    is_float = item.dtype.is_floating_point if item.is_symbolic else item.array.dtype.kind == "f"
    return item.array.size <= _MOST_ELEMENTS and (
        takes_floats if is_float else item.array.dtype.kind in "ibO"
    )


def _folds(op_type: str) -> Callable[[_Fold], _Fold]:
    return lambda fold: _FOLDS.setdefault(op_type, fold)


def _elementwise(function: Callable[[Any, Any], Any], gives_bool: bool = False) -> _Fold:
    def fold(_: Node, *arrays: Array) -> Array:
        each = np.frompyfunc(function, 2, 1)
        result = np.asarray(functools.reduce(each, [x.astype(object) for x in arrays]), object)
        if not gives_bool and any(x.dtype == object for x in arrays):
            return result
        return result.astype(bool if gives_bool else arrays[0].dtype)

    return fold


def _quotient(a: Any, b: Any) -> Any:
    """Rounded towards zero."""
    if not (a >= 0 or a <= 0) or not (b >= 0 or b <= 0):
        raise _Open
    sign_a, sign_b = (1 if x >= 0 else -1 for x in (a, b))
    return (a * sign_a) // (b * sign_b) * sign_a * sign_b


def _decided(holds: bool, fails: bool) -> bool:
    if not holds and not fails:
        raise _Open
    return holds


_FOLDS.update(
    Add=_elementwise(lambda a, b: a + b),
    Sub=_elementwise(lambda a, b: a - b),
    Mul=_elementwise(lambda a, b: a * b),
    Div=_elementwise(_quotient),
    Max=_elementwise(size_max),
    Min=_elementwise(size_min),
    Equal=_elementwise(lambda a, b: _decided(a == b, not may_equal(a, b)), True),
    Less=_elementwise(lambda a, b: _decided(a < b, a >= b), True),
    Greater=_elementwise(lambda a, b: _decided(a > b, a <= b), True),
    LessOrEqual=_elementwise(lambda a, b: _decided(a <= b, a > b), True),
    GreaterOrEqual=_elementwise(lambda a, b: _decided(a >= b, a < b), True),
    And=_elementwise(lambda a, b: a and b, True),
    Or=_elementwise(lambda a, b: a or b, True),
    Not=lambda _, x: np.logical_not(x),
    Neg=lambda _, x: _like(-x, x),
    Where=lambda _, mask, a, b: np.where(mask, a, b),
    Concat=lambda node, *parts: np.concatenate(parts, node.attr("axis")),
    Gather=lambda node, x, index: _like(np.take(x, index, node.attr("axis")), x),
    Transpose=lambda node, x: np.transpose(x, node.attr("perm")),
)


def _like(result: Any, source: Array) -> Array:
    return np.asarray(result, source.dtype)


@_folds("Mod")
def _mod(node: Node, a: Array, b: Array) -> Any:
    truncated = _elementwise(lambda x, y: x - _quotient(x, y) * y)
    return (truncated if node.attr("fmod") else _elementwise(lambda x, y: x % y))(node, a, b)


@_folds("Abs")
def _abs(node: Node, x: Array) -> Any:
    return _FOLDS["Max"](node, x, _like(-x, x))


@_folds("Cast")
def _cast(node: Node, x: Array) -> Array:
    dtype = element_type(node.attr("to")).numpy()
    if x.dtype == object and dtype in (np.int32, np.int64, np.float32, np.float64):
        return x
    if x.dtype == object or dtype.kind not in "ib":
        raise _Open
    return x.astype(dtype)


@_folds("Unsqueeze")
def _unsqueeze(node: Node, x: Array, *_: Array) -> Array:
    return _like(np.expand_dims(x, tuple(node.ints(1, "axes") or ())), x)


@_folds("Squeeze")
def _squeeze(node: Node, x: Array, *_: Array) -> Array:
    return np.squeeze(x, tuple(node.ints(1, "axes") or ()) or None)


@_folds("Reshape")
def _reshape(_: Node, x: Array, shape: Array) -> Array:
    if 0 in shape.tolist() or (shape.astype(np.int64) < -1).any():
        raise _Open
    return x.reshape(shape.tolist())


@_folds("Expand")
def _expand(_: Node, x: Array, shape: Array) -> Array:
    target = np.broadcast_shapes(x.shape, tuple(shape.tolist()))
    if math.prod(target) > _MOST_ELEMENTS:
        raise _Open
    return np.broadcast_to(x, target)


@_folds("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Array) -> Array:
    if not isinstance(value := node.attr("value"), Known) or not _is_foldable(value):
        raise _Open
    return np.asarray(_expand(node, value.array.reshape(()), shape))


@_folds("Range")
def _range(_: Node, start: Array, limit: Array, delta: Array) -> Array:
    numbers = range(start.item(), limit.item(), delta.item())
    if len(numbers) > _MOST_ELEMENTS:
        raise _Open
    return np.array(numbers, start.dtype)


@_folds("Slice")
def _slice(node: Node, x: Array, *others: Array) -> Array:
    if any(other.dtype == object for other in others):
        raise _Open
    starts, ends = node.ints(1, "starts") or [], node.ints(2, "ends") or []
    axes, steps = node.ints(3, "axes") or range(len(starts)), node.ints(4) or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and end > x.shape[axis]:
            raise _Open
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@_folds("ReduceProd")
def _reduce_prod(node: Node, x: Array, *_: Array) -> Array:
    if (
        x.ndim != 1
        or node.attr("noop_with_empty_axes")
        or node.ints(1, "axes") not in (None, [0], [-1])
    ):
        raise _Open
    return _like(math.prod(x.tolist()), x).reshape((1,) * node.attr("keepdims"))
