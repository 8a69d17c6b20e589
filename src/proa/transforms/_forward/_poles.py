"""Finds the elementwise ops at which forward and reverse mode could disagree about 0 * inf.

For sqrt(relu(x)) at x < 0, reverse mode discards the infinite slope of sqrt when it reaches relu.
Forward mode would multiply that slope by relu's zero, and give NaN.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from proa import ir
from proa.ir import OPS, OpDesc, Value
from proa.transforms._folding import finite_number
from proa.transforms._patterns import made_by
from proa.transforms._rewriter import Opener

_MAX_PROOF = 12  # ops deep


def has_pole(op: OpDesc, positions: Collection[int]) -> bool:
    """Whether `op`, or its slope by these inputs, divides by something that may be zero."""
    _, parts = _formulas(op, positions)
    varying = _reached(parts, [op.outputs[0], *(op.operands[position] for position in positions)])
    divisors = [part.operands[1] for part in parts if part.type == "div"]
    divisors += [part.operands[0] for part in parts if part.type == "pow_tensor"]
    return any(divisor in varying and not _is_positive(divisor) for divisor in divisors)


def is_gate(op: OpDesc, positions: Collection[int]) -> bool:
    """Whether `op` replaces its gradient by zero in places."""
    gradient, parts = _formulas(op, positions)
    carried = _reached(parts, [gradient])
    choices = [part for part in parts if part.type == "where" and part.outputs[0] in carried]
    return any(0 in map(finite_number, choice.operands[1:]) for choice in choices)


def _formulas(op: OpDesc, positions: Collection[int]) -> tuple[Value, list[OpDesc]]:
    """A gradient, and `op` with its `backward` formulas for it, in primitives."""
    node, gradient = OPS[op.type].gradient, Value(*op.outputs[0].type)
    assert node is not None
    with Opener(ir.Block()) as opener:
        opener.add(op.inputs, op.descriptor, [gradient.type])
        for position in positions:
            node.gradient(op, [gradient], position)
    return gradient, opener.block.ops


def _reached(parts: list[OpDesc], start: Iterable[Value]) -> set[Value]:
    reached = set(start)
    for part in parts:
        if not reached.isdisjoint(part.inputs):
            reached.update(part.outputs)
    return reached


def _is_positive(value: Value, or_zero: bool = False, depth: int = 0) -> bool:
    """True only where the way `value` is computed shows it, as for a variance plus an epsilon."""
    if (number := finite_number(value)) is not None:
        return number > 0 or (or_zero and number == 0)
    op = value.producer
    if op is None or depth == _MAX_PROOF:
        return False

    def holds(operand: Value, or_zero: bool = or_zero) -> bool:
        return _is_positive(operand, or_zero, depth + 1)

    match op.type, op.operands:
        case "exp" | "cosh", _:
            return True
        case "square" | "abs" | "relu", _ if or_zero:
            return True
        case "mul", [a, b] if or_zero and a is b:
            return True
        case "add", [a, b]:
            return holds(a, True) and holds(b, True) and (or_zero or holds(a) or holds(b))
        case "mul" | "div", [a, b]:
            return holds(a) and (isinstance(b.number, ir.SymbolicSize) or holds(b))
        case "where", [condition, instead, a] if _tests_for_zero(condition, a):
            return holds(instead) and holds(a, True)
        case "sqrt" | "sum" | "square" | "reshape" | "expand", [a]:
            return holds(a)
    return False


def _tests_for_zero(condition: Value, value: Value) -> bool:
    test = made_by(condition, "eq")
    return test is not None and test.operands[0] is value and finite_number(test.operands[1]) == 0
