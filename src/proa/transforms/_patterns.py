"""The form of a simplification: a function that emits something cheaper than an op, or declines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from proa import ir
from proa.ir import OpDesc, OpInfo, Value
from proa.transforms._fitting import broadcast_to, plainly_expands

# Longer concatenations are not searched, which keeps the pass linear.
_MAX_PIECES = 64

_P = TypeVar("_P")


# Returns a value of exactly the type of the op's one output, or None.
Pattern: TypeAlias = Callable[[OpDesc], Value | None]
# An op's type, or a test of its rule.
Selector: TypeAlias = str | Callable[[OpInfo], bool]


def by_op_type(table: Sequence[tuple[Selector, _P]]) -> dict[str, list[_P]]:
    return {
        name: [
            pattern
            for selector, pattern in table
            if (selector == name if isinstance(selector, str) else selector(info))
        ]
        for name, info in ir.OPS.items()
    }


def made_by(value: Value, op_type: str) -> OpDesc | None:
    op = value.producer
    return op if op is not None and op.type == op_type else None


def is_elementwise(info: OpInfo) -> bool:
    return info.kind in ("elementwise", "predicate")


def broadcasts_plainly(op: OpDesc) -> bool:
    """If not, the op checks symbolic sizes when they are bound, and has to stay for that."""
    shape = op.outputs[0].shape
    return all(plainly_expands(value.shape, shape) for value in op.operands)


def just(op: OpDesc, operand: Value) -> Value | None:
    """`operand` in place of the result of an elementwise op."""
    return broadcast_to(operand, op.outputs[0].type) if broadcasts_plainly(op) else None


def places_of(op: OpDesc) -> range | None:
    """The indices along its `dim` that a slice reads or a slice_scatter writes, if known."""
    part = op.outputs[0] if op.type == "slice" else op.operands[1]
    start, step, count = op.descriptor.start, op.descriptor.step, part.shape[op.descriptor.dim]
    if not (isinstance(count, int) and ir.is_concrete((start, step))):
        return None
    return range(start, start + count * step, step)


class Piece(NamedTuple):
    places: range
    value: Value


def pieces_of_cat(op: OpDesc) -> list[Piece] | None:
    if len(op.inputs) > _MAX_PIECES:
        return None
    pieces, start = [], 0
    for value in op.operands:
        size = value.shape[op.descriptor.dim]
        if not isinstance(size, int) or value.dtype is not op.outputs[0].dtype:
            return None
        pieces.append(Piece(range(start, start + size), value))
        start += size
    return pieces
