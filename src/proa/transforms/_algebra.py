"""Simplifications of arithmetic. Apart from the order of a sum, all are exact."""

from __future__ import annotations

import math

from proa import ir
from proa.ir import OPS, OpDesc, TensorType, Value, ops
from proa.rules.dtypes import compute_dtype
from proa.rules.types import Type
from proa.transforms._fitting import broadcast_to, plainly_expands
from proa.transforms._folding import fill_of, folded_fill, rounded
from proa.transforms._patterns import (
    Pattern,
    Selector,
    broadcasts_plainly,
    is_elementwise,
    just,
    made_by,
)


def _canonical_fill(op: OpDesc) -> Value | None:
    (out,), fill = op.outputs, fill_of(op.outputs[0])
    stored = None if fill is None else rounded(fill, out.dtype)
    if stored is None or ir.exact_key(stored) == ir.exact_key(fill):
        return None
    return ops.full(out.shape, stored, out.dtype)


def _fold_fills(op: OpDesc) -> Value | None:
    (out,) = op.outputs
    if (fill := folded_fill(op)) is None or not broadcasts_plainly(op):
        return None
    return ops.full(out.shape, fill, out.dtype)


def _multiply_by_unit(op: OpDesc) -> Value | None:
    for kept, other in (op.operands, op.operands[::-1]):
        if (fill := fill_of(other)) is None:
            continue
        if fill == 1:
            return just(op, kept)
        if fill == -1 and _is_plain_float(kept, op) and broadcasts_plainly(op):
            return just(op, ops.neg(kept))
    return None


def _divide_by_one(op: OpDesc) -> Value | None:
    return just(op, op.operands[0]) if fill_of(op.operands[1]) == 1 else None


def _settled_where(op: OpDesc) -> Value | None:
    condition, chosen, other = op.operands
    if (fill := fill_of(condition)) is not None:
        return just(op, chosen if fill else other)
    return just(op, chosen) if chosen is other else None


def _is_plain_float(value: Value, op: OpDesc) -> bool:
    dtype = op.outputs[0].dtype
    return value.dtype is dtype and dtype.is_floating_point and not value.weak


def _negated(value: Value, op: OpDesc) -> Value | None:
    """The operand of `op` without its negation, if it has one that can be moved."""
    negation = made_by(value, "neg")
    if negation is None or not _is_plain_float(negation.operands[0], op):
        return None
    return negation.operands[0]


def _double_negation(op: OpDesc) -> Value | None:
    return _negated(op.operands[0], op)


def _add_negation(op: OpDesc) -> Value | None:
    for kept, other in (op.operands, op.operands[::-1]):
        if positive := _negated(other, op):
            return ops.sub(kept, positive)
    return None


def _subtract_negation(op: OpDesc) -> Value | None:
    positive = _negated(op.operands[1], op)
    return ops.add(op.operands[0], positive) if positive else None


def _lift_negation(op: OpDesc) -> Value | None:
    """Moves the sign out of a product or quotient, towards a sum that can absorb it."""
    make, (left, right) = OPS[op.type].make, op.operands
    for position, (operand, other) in enumerate([(left, right), (right, left)]):
        if (positive := _negated(operand, op)) is None:
            continue
        if other.weak and isinstance(other.number, int | float):
            opposite: Value | None = ir.literal(-float(other.number))
        else:
            opposite = _negated(other, op)
        if opposite or operand.shape == op.outputs[0].shape:
            pair = [positive, opposite or other]
            result: Value = make(*(pair[::-1] if position else pair))
            return result if opposite else ops.neg(result)
    return None


def _unexpanded(value: Value, may_be_weak: bool) -> Value:
    """The smallest value that broadcasts to `value`."""
    op = value.producer
    if op is None:
        return value
    if op.type == "expand" and plainly_expands(op.operands[0].shape, value.shape):
        return op.operands[0]
    if (fill := fill_of(value)) is not None:
        return ir.literal(fill, None if may_be_weak else value.dtype)
    return value


def _implicit_broadcast(op: OpDesc) -> Value | None:
    """Leaves broadcasting to an elementwise op, or until after it if no operand needs it."""
    operands = op.operands
    if not any(v.producer is not None and v.producer.type in ("expand", "full") for v in operands):
        return None
    info, (out,) = OPS[op.type], op.outputs
    assert info.promote is not None
    types = [type_ for _, type_ in info.arguments if type_.is_input]
    has_tensor = any(
        type_ is Type.TENSOR and not value.weak and fill_of(value) is None
        for value, type_ in zip(operands, types, strict=True)
    )
    smaller = [_unexpanded(value, has_tensor) for value in operands]
    if smaller == operands or not broadcasts_plainly(op):
        return None
    if info.promote(*smaller) is not info.promote(*operands):
        return None
    shape: ir.Shape = ()
    for value in smaller:
        shape = ops.broadcast_shapes(shape, value.shape)
    if shape != out.shape and 0 in out.shape:
        return None  # A division by zero that no element reaches must not be made.
    (result,) = ir.emit(tuple(smaller), op.descriptor, [TensorType(shape, out.dtype)])
    return broadcast_to(result, out.type)


def _multiply_one_row(op: OpDesc) -> Value | None:
    """Rows that are all the same are multiplied once."""
    (left, right), (out,) = op.operands, op.outputs
    if left.ndim != 2 or right.ndim != 2 or left.shape[0] == 1 or left.shape[1] != right.shape[0]:
        return None
    row = _unexpanded(left, may_be_weak=False)
    if row.ndim == 2 and row.shape[0] != 1:
        return None
    row = broadcast_to(row, TensorType((1, left.shape[1]), left.dtype))
    product = ops.mul(row, right) if left.shape[1] == 1 else ops.matmul(row, right)
    return broadcast_to(product, out.type)


def _count_ones(op: OpDesc) -> Value | None:
    (operand,), (out,) = op.operands, op.outputs
    if fill_of(operand) != 1 or not ir.is_concrete(operand.shape):
        return None
    count = math.prod(operand.shape[d] for d in op.descriptor.dim)
    is_exact = count <= 1 << 24 and out.dtype is compute_dtype(out.dtype)
    return ops.full(out.shape, count, out.dtype) if is_exact else None


PATTERNS: list[tuple[Selector, Pattern]] = [
    ("full", _canonical_fill),
    (lambda info: is_elementwise(info) or info.name == "cast", _fold_fills),
    ("mul", _multiply_by_unit),
    ("div", _divide_by_one),
    ("where", _settled_where),
    (is_elementwise, _implicit_broadcast),
    ("neg", _double_negation),
    ("add", _add_negation),
    ("sub", _subtract_negation),
    ("mul", _lift_negation),
    ("div", _lift_negation),
    ("matmul", _multiply_one_row),
    ("sum", _count_ones),
]
