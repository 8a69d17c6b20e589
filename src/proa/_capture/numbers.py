"""Python numbers whose values only a run can tell, such as a loop's counter.

Each is an ordinary 0-d bool, int64 or float64 value. The recorder makes it promote as a number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from proa.ir import OpInfo, Value, ops
from proa.rules.dtypes import DType, compute_dtype, float64, int64
from proa.rules.types import Type


def promoted_call(
    info: OpInfo, arguments: list[Any], is_number: Callable[[Value], bool]
) -> tuple[Value, bool]:
    """The result of an elementwise op or predicate, and whether it is a number in turn."""
    assert info.promote is not None
    weakened = [
        Value((), x.dtype, weak=True) if isinstance(x, Value) and is_number(x) and not x.weak else x
        for x in arguments
    ]
    kinds = [type_ for _, type_ in info.arguments]
    inputs = [x for x, type_ in zip(weakened, kinds, strict=True) if type_.is_input]
    _, ((_, dtype),) = info.infer(*weakened)
    among_numbers = all(x is None or x.weak for x in inputs)
    wide = _working_dtype(info, info.promote(*inputs), among_numbers)
    result = info.make(
        *[
            ops.cast_to(x, wide) if type_ is not Type.MASK and _is_computed(x) else x
            for x, type_ in zip(arguments, kinds, strict=True)
        ]
    )
    return (result, True) if among_numbers else (ops.cast_to(result, dtype), False)


def _is_computed(argument: object) -> bool:
    return isinstance(argument, Value) and argument.number is None


def _working_dtype(info: OpInfo, common: DType, among_numbers: bool) -> DType:
    if common.is_floating_point:
        return float64 if among_numbers else compute_dtype(common)
    return int64 if among_numbers and info.name == "add" else common  # True + True is 2
