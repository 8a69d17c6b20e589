"""The derivatives of an elementwise function, of any order, from the rules' `backward` formulas.

They are polynomials in the values that the formulas name, with like terms collected. Products are
multiplied out and sums are not: with s = 1 - h * h, those of h = tanh(z) are s, -2hs, 4hhs - 2ss.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from proa import ir
from proa.ir import OPS, OpDesc, Value, gradient_inputs
from proa.transforms._folding import finite_number
from proa.transforms._forward._polynomials import Polynomial, Ring, product, quotient, total

_MAX_DEGREE = 8


class Slopes:
    """Differentiates the last of `members` by `roots`. Any other operand is a constant."""

    def __init__(self, ring: Ring, roots: Sequence[Value], members: Sequence[Value]) -> None:
        self._ring = ring
        self._roots = list(roots)
        self._inner = set(members)
        self._outer = {v for member in members for v in _producer(member).operands} - self._inner
        self._slopes: dict[tuple[Value, int], Polynomial] = {}
        self._partials: dict[tuple[OpDesc, int], Polynomial] = {}
        self._orders: dict[tuple[int, ...], Polynomial] = {(): {(ring.variable(members[-1]),): 1}}

    def derivative(self, roots: tuple[int, ...]) -> Polynomial:
        """By each of `roots` in turn, which are positions."""
        if roots not in self._orders:
            self._orders[roots] = self._differentiated(self.derivative(roots[:-1]), roots[-1])
        return self._orders[roots]

    def _differentiated(self, polynomial: Polynomial, root: int) -> Polynomial:
        return total(
            (quotient(monomial, (variable,)) + slope, factor * scale)
            for monomial, factor in polynomial.items()
            for variable in monomial
            for slope, scale in self._slope(self._ring.values[variable], root).items()
        )

    def _slope(self, value: Value, root: int) -> Polynomial:
        if value not in self._inner:
            return {(): 1} if value is self._roots[root] else {}
        if (value, root) not in self._slopes:
            op = _producer(value)
            terms: list[tuple[Iterable[int], float]] = []
            for position in gradient_inputs(op):
                operand = op.inputs[position]
                if operand is not None and (slope := self._slope(operand, root)):
                    terms += product(self._partial(op, position), slope).items()
            self._slopes[value, root] = total(terms)
        return self._slopes[value, root]

    def _partial(self, op: OpDesc, position: int) -> Polynomial:
        """An elementwise op's `backward`, for a gradient of 1, is its partial derivative."""
        if (op, position) not in self._partials:
            node = OPS[op.type].gradient
            assert node is not None
            formula = node.gradient(op, [ir.literal(1.0, op.outputs[0].dtype)], position)
            self._adopt(formula)
            self._partials[op, position] = self._parsed(formula)
        return self._partials[op, position]

    def _adopt(self, value: Value) -> None:
        """Takes in what a formula has computed from the members and their operands."""
        if value.producer is not None and value not in self._inner and value not in self._outer:
            self._inner.add(value)
            for operand in value.producer.operands:
                self._adopt(operand)

    def _number(self, value: Value) -> float | None:
        is_foreign = value.producer is not None and value not in self._inner
        return None if is_foreign else finite_number(value)

    def _parsed(self, value: Value) -> Polynomial:
        if (number := self._number(value)) is not None:
            return total([((), number)])
        if value in self._inner:
            op = _producer(value)
            if op.type == "full" and op.descriptor.fill_value == 0:
                return {}
            if op.type == "neg":
                return product({(): -1}, self._parsed(op.operands[0]))
            if op.type == "div" and (divisor := self._number(op.operands[1])):
                return product({(): 1 / divisor}, self._parsed(op.operands[0]))
            if op.type == "mul":
                result = product(*map(self._parsed, op.operands))
                if all(len(monomial) <= _MAX_DEGREE for monomial in result):
                    return result
        return {(self._ring.variable(value),): 1}


def _producer(value: Value) -> OpDesc:
    assert value.producer is not None
    return value.producer
