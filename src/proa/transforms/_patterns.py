"""The form of a simplification: a function that emits something cheaper than an op, or declines."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from proa.ir import OpDesc, OpInfo, Value

# Returns a value of exactly the type of the op's one output, or None.
Pattern: TypeAlias = Callable[[OpDesc], Value | None]
# An op's type, or a test of its rule.
Selector: TypeAlias = str | Callable[[OpInfo], bool]


def patterns_for(info: OpInfo, table: Iterable[tuple[Selector, Pattern]]) -> list[Pattern]:
    return [
        pattern
        for selector, pattern in table
        if (selector == info.name if isinstance(selector, str) else selector(info))
    ]


def made_by(value: Value, op_type: str) -> OpDesc | None:
    op = value.producer
    return op if op is not None and op.type == op_type else None


def is_elementwise(info: OpInfo) -> bool:
    return info.kind in ("elementwise", "predicate")
