"""Nests of arguments and results as plain data, and the matching of a call against one."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping
from typing import Any

from proa._C import Tensor
from proa._capture.structure import same
from proa._size import Size
from proa.ir._file.plain import check_amount, check_depth, exactly, float_from_data, float_to_data
from proa.jit._nests import Slot, field_names
from proa.rules import dtypes

_SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list}
_MOST_FIELDS = 1024


def nest_to_data(nest: Any) -> Any:
    if isinstance(nest, Slot):
        return {"number" if nest.is_number else "tensor": nest.position}
    if isinstance(nest, dict):
        return {"dict": [[nest_to_data(key), nest_to_data(item)] for key, item in nest.items()]}
    if (names := field_names(nest)) is not None:
        fields = [[name, nest_to_data(getattr(nest, name))] for name in names]
        return {"record": [type(nest).__name__, fields]}
    for name, kind in _SEQUENCES.items():
        if isinstance(nest, kind):
            return {name: list(map(nest_to_data, nest))}
    if isinstance(nest, float):
        return float_to_data(float(nest))
    if isinstance(nest, dtypes.DType):
        return {"dtype": nest.name}
    if nest is None or type(nest) in (bool, int, str):
        return nest
    kind = nest if isinstance(nest, type) else type(nest)
    raise TypeError(
        f"save: a saved program cannot take or give a {kind.__name__}, only tensors, numbers, text"
        " and dtypes, in tuples, lists, dicts and dataclasses; bind it in a function"
    )


def nest_from_data(data: Any, depth: int = 0) -> Any:
    check_depth(depth, "arguments or results")
    if data is None or type(data) in (bool, int, str):
        return data
    ((kind, content),) = exactly(dict, data).items()

    def part(item: Any) -> Any:
        return nest_from_data(item, depth + 1)

    match kind:
        case "tensor" | "number":
            return Slot(exactly(int, content), kind == "number")
        case "float":
            return float_from_data(data)
        case "dtype":
            return dtypes.by_name(content)
        case "dict":
            return {part(key): part(item) for key, item in exactly(list, content)}
        case "record":
            name, fields = content
            check_amount(len(exactly(list, fields)), _MOST_FIELDS, "fields in one record")
            record = _record_class(exactly(str, name), tuple(exactly(str, x) for x, _ in fields))
            return record(*[part(item) for _, item in fields])
    return _SEQUENCES[kind](map(part, exactly(list, content)))


@functools.lru_cache(256)
def _record_class(name: str, fields: tuple[str, ...]) -> Any:
    """The class itself is the user's code, so a named tuple stands in for it."""
    name = name if name.isidentifier() else "Record"
    return collections.namedtuple(name, fields, rename=True)


def gather(expected: Any, given: Any, name: str, tensors: dict[int, Tensor]) -> None:
    """Notes the tensor for each slot, and checks that all else is as it was when saved."""
    if isinstance(expected, Slot):
        if not isinstance(given, Tensor):
            raise TypeError(f"{name} must be a Tensor, not {type(given).__name__}")
        tensors[expected.position] = given
        return
    if (names := field_names(expected)) is not None and isinstance(given, Mapping):
        expected = dict(zip(names, expected, strict=True))
    if isinstance(expected, dict):
        if not isinstance(given, Mapping) or given.keys() != expected.keys():
            raise TypeError(f"{name} must be a dict with the keys {list(expected)}")
        for key, item in expected.items():
            gather(item, given[key], f"{name}[{key!r}]", tensors)
    elif isinstance(expected, list | tuple):
        if not isinstance(given, list | tuple) or len(given) != len(expected):
            raise TypeError(f"{name} must be a list or tuple of {len(expected)} items")
        for position, item in enumerate(expected):
            gather(item, given[position], f"{name}[{position}]", tensors)
    elif not same(expected, given):
        shown = "a Tensor" if isinstance(given, Tensor) else repr(given)
        raise ValueError(f"the program was saved for {name}={expected!r}, but is given {shown}")
