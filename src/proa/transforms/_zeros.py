"""Symbolic zeros: a tensor of float zeros absorbs a product and vanishes from a sum.

That can turn 0 * inf into 0, and change the sign of a zero. So it is not done to a Python `0.0`,
nor where the sign would show, as in 1 / (zeros - x).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from proa import ir
from proa.ir import OPS, OpDesc, Value, ops
from proa.transforms._folding import fill_of
from proa.transforms._patterns import (
    Pattern,
    Piece,
    Selector,
    just,
    made_by,
    pieces_of_cat,
    places_of,
)
from proa.transforms._rewriter import Opener, emit_parts

# The inputs at which 0.0 and -0.0 give different numbers.
_READS_SIGN = {
    "div": (1,),
    "floor_divide": (1,),
    "trunc_divide": (1,),
    "pow_tensor": (0,),
    "atan2": (0, 1),
}


def is_zero(value: Value) -> bool:
    op = made_by(value, "full")
    return op is not None and op.descriptor.fill_value == 0 and value.dtype.is_floating_point


def signs_that_show(listed: Sequence[OpDesc], known: Iterable[Value] = ()) -> set[Value]:
    """The values in which the sign of a zero can reach such an input. Reductions forget it."""
    found = set(known)
    for op in reversed(listed):
        if op.type not in OPS:
            found.update(op.operands)
            for block in op.blocks:
                found |= signs_that_show(block.ops, block.outputs)
            continue
        info, operands = OPS[op.type], op.operands
        if not info.is_primitive:
            with Opener(ir.Block()) as opener:
                results = emit_parts(op.inputs, op.descriptor, [out.type for out in op.outputs])
            shown = [
                result for result, out in zip(results, op.outputs, strict=True) if out in found
            ]
            found |= signs_that_show(opener.block.ops, shown)
            continue
        found.update(operands[position] for position in _READS_SIGN.get(op.type, ()))
        if not found.isdisjoint(op.outputs) and info.kind != "reduction" and op.type != "matmul":
            found.update(operands)
    return found


def _zeros_for(op: OpDesc) -> Value | None:
    return just(op, ir.literal(0.0, op.outputs[0].dtype))


def _linear_in_zeros(op: OpDesc) -> Value | None:
    info, operands = OPS[op.type], op.operands
    if not any(map(is_zero, operands)):
        return None
    sizes = [size for value in operands for size in value.shape]
    if not info.is_primitive and any(isinstance(size, int) and size == 0 for size in sizes):
        return None  # the mean of nothing is NaN
    # An index has to be checked, and so has a size that may yet differ.
    symbols = {size for size in sizes if not isinstance(size, int)}
    if not all(value.dtype.is_floating_point for value in operands) or len(symbols) > 1:
        return None
    for name in info.linear:
        group = [v for i, v in enumerate(op.inputs) if v and info.input_name(i) == name]
        if all(map(is_zero, group)):
            return ops.zeros_like(op.outputs[0])
    return None


def _add_zero(op: OpDesc) -> Value | None:
    left, right = op.operands
    return just(op, left) if is_zero(right) else just(op, right) if is_zero(left) else None


def _subtract_zero(op: OpDesc) -> Value | None:
    left, right = op.operands
    if is_zero(right):
        return just(op, left)
    return ops.neg(kept) if is_zero(left) and (kept := just(op, right)) else None


def _multiply_by_zero(op: OpDesc) -> Value | None:
    return _zeros_for(op) if any(map(is_zero, op.operands)) else None


def _choose_between_zeros(op: OpDesc) -> Value | None:
    branches = op.operands[1:]
    both_zero = any(map(is_zero, branches)) and all(fill_of(value) == 0 for value in branches)
    return _zeros_for(op) if both_zero else None


def _among_zeros(value: Value) -> tuple[int, list[Piece]] | None:
    """The dim and the pieces of a value that is partly symbolic zeros."""
    op = value.producer
    if op is not None and op.type == "slice_scatter" and is_zero(op.operands[0]):
        if (places := places_of(op)) and places.step == 1:
            return op.descriptor.dim, [Piece(places, op.operands[1])]
    elif op is not None and op.type == "cat" and (pieces := pieces_of_cat(op)):
        filled = [piece for piece in pieces if not is_zero(piece.value)]
        if len(filled) < len(pieces):
            return op.descriptor.dim, filled
    return None


def _join_scatters(op: OpDesc) -> Value | None:
    """The gradients of several slices of one tensor add up to a concatenation."""
    (left, right), (out,) = op.operands, op.outputs
    if not (first := _among_zeros(left)) or not (second := _among_zeros(right)):
        return None
    dim = first[0]
    if dim != second[0] or left.type != right.type or not isinstance(size := out.shape[dim], int):
        return None
    merged: list[Piece] = []
    for piece in sorted([*first[1], *second[1]], key=lambda piece: piece.places.start):
        if merged and merged[-1].places == piece.places:
            merged[-1] = Piece(piece.places, ops.add(merged[-1].value, piece.value))
        elif merged and merged[-1].places.stop > piece.places.start:
            return None
        else:
            merged.append(piece)
    parts, end = [], 0
    for places, value in [*merged, (range(size, size), None)]:
        if places.start > end:
            parts.append(ops.full(ops.replaced(out.shape, dim, places.start - end), 0, out.dtype))
        if value is not None:
            parts.append(value)
        end = places.stop
    return ops.cat(parts, dim)


PATTERNS: list[tuple[Selector, Pattern]] = [
    (lambda info: bool(info.linear) and len(info.outputs) == 1, _linear_in_zeros),
    ("add", _add_zero),
    ("add", _join_scatters),
    ("sub", _subtract_zero),
    ("mul", _multiply_by_zero),
    ("where", _choose_between_zeros),
]
