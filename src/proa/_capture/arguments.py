"""Converts an op's Python arguments for its OpMaker, as csrc/python/convert.cc does for kernels."""

from __future__ import annotations

import inspect
import numbers
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from proa._C import Tensor
from proa._capture.sizes import SymInt
from proa.ir import OPS, Number, OpInfo, Shape, Size, Value, literal
from proa.rules.dtypes import DType
from proa.rules.types import Type


def converted(
    info: OpInfo,
    given: Sequence[Any],
    read: Callable[[Tensor], Value],
    measure: Callable[[Tensor], int | SymInt],
) -> list[Any]:
    """`given` has None for a default. `read` gives a tensor's value, and `measure` it as a size."""
    defaults = _defaults(info.name)

    def sized(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [sized(part) for part in item]
        return measure(item) if isinstance(item, Tensor) else item

    return [
        defaults[name]
        if item is None and name in defaults
        else _convert(sized(item) if type_ in (Type.INT, Type.DIMS) else item, name, type_, read)
        for (name, type_), item in zip(info.arguments, given, strict=True)
    ]


def as_operand(item: object, name: str, read: Callable[[Tensor], Value]) -> Value:
    if isinstance(item, Tensor):
        return read(item)
    return literal(_as_number(item, name, "a Tensor or a number"))


@cache
def _defaults(op_type: str) -> dict[str, Any]:
    parameters = inspect.signature(OPS[op_type].make).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _convert(item: Any, name: str, type_: Type, read: Callable[[Tensor], Value]) -> Any:
    match type_:
        case Type.TENSOR | Type.MASK:
            return as_operand(item, name, read)
        case Type.OPTIONAL:
            return None if item is None else read(_instance(item, Tensor, name, "a Tensor"))
        case Type.TENSORS:
            items = _instance(item, list | tuple, name, "a list or tuple of Tensors")
            return [read(_instance(x, Tensor, f"each of {name}", "a Tensor")) for x in items]
        case Type.INT:
            return _as_size(item, name, "an int")
        case Type.DIMS:
            return _as_shape(item, name)
        case Type.FLOAT:
            return float(item if isinstance(item, SymInt) else _as_number(item, name))  # type: ignore[arg-type]
        case Type.SCALAR:
            return _as_number(item, name)
        case Type.BOOL:
            return bool(item if _is_numpy_bool(item) else _instance(item, int, name, "a bool"))
        case Type.STR:
            return _instance(item, str, name, "a str")
    return _instance(item, DType, name, "a proa.dtype")


def _instance(item: Any, types: Any, name: str, expected: str) -> Any:
    if not isinstance(item, types):
        raise TypeError(f"{name} must be {expected}, not {type(item).__name__}")
    return item


def _is_numpy_bool(item: object) -> bool:
    return type(item).__module__ == "numpy" and type(item).__name__ in ("bool", "bool_")


def _as_size(item: Any, name: str, expected: str) -> Size:
    if isinstance(item, SymInt):
        return item.size
    if not hasattr(item, "__index__"):
        _instance(item, int, name, expected)
    value = int(operator.index(item))
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} does not fit in 64 bits")
    return value


def _as_shape(item: Any, name: str) -> Shape:
    if isinstance(item, list | tuple):
        return tuple([_as_size(size, name, "made of ints") for size in item])
    return (_as_size(item, name, "an int or a tuple of ints"),)


def _as_number(item: Any, name: str, expected: str = "a number") -> Number:
    if isinstance(item, Tensor):
        item = item.item()
    if isinstance(item, bool) or _is_numpy_bool(item):
        return bool(item)
    if isinstance(item, numbers.Integral | SymInt):
        return _as_size(item, name, expected)
    return float(_instance(item, numbers.Real, name, expected))
