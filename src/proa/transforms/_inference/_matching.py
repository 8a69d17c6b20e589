"""Looks back from an op at how its operands were made, whichever way the arithmetic is spelled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value
from proa.rules.dtypes import DType, compute_dtype, float32
from proa.transforms._folding import fill_of, item
from proa.transforms._rewriter import Rewriter

# Emits a value in place of the op's one output, or declines. One of another type is not used.
Pattern: TypeAlias = Callable[[OpDesc, "Matcher"], Value | None]

_POWERS = {"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}
MODEST = 1e30  # larger and smaller numbers are left where they are, lest moving them overflow
_MAX_DEPTH = 8  # keeps the pass linear


class Product(NamedTuple):
    """A number, times values that are each raised to a power."""

    coefficient: float
    powers: dict[Value, float]

    def times(self, other: Product, power: float = 1) -> Product:
        powers = dict(self.powers)
        for value, own in other.powers.items():
            powers[value] = powers.get(value, 0) + own * power
        return Product(self.coefficient * other.coefficient**power, powers)

    def with_power(self, power: float) -> list[Value]:
        return [value for value, own in self.powers.items() if own == power]


class Matcher(Rewriter):
    """Offers each floating op to the patterns of its type, with its operands already rewritten."""

    def __init__(self, old: Program, patterns: Mapping[str, Sequence[Pattern]]) -> None:
        super().__init__(old)
        self._patterns = patterns
        self._constant: set[Value | None] = {None, *old.constants}
        self._old_readers = Counter(old.results)
        for op in old.walk():
            self._old_readers.update({*op.operands})
            self._old_readers.update(value for block in op.blocks for value in block.outputs)
        self._readers = Counter(self._old_readers)

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        outputs = super().rewrite(op, inputs)
        if op.type in OPS and outputs[0].dtype.is_floating_point:
            new = self.new.ops[-1]
            for pattern in self._patterns[op.type]:
                if (better := pattern(new, self)) and better.type == outputs[0].type:
                    self._count(better, self._old_readers[op.outputs[0]])
                    for operand in set(new.operands):
                        self._count(operand, -1)
                    return [better]
        for old, value in zip(op.outputs, outputs, strict=True):
            self._readers[value] += self._old_readers[old]
        return outputs

    def _count(self, value: Value, readers: int) -> None:
        """An op reads its operands only while something reads it."""
        was_read = self._readers[value] > 0
        self._readers[value] += readers
        if value.producer is not None and was_read != (self._readers[value] > 0):
            for operand in set(value.producer.operands):
                self._count(operand, -1 if was_read else 1)

    def inlined(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self._readers.update([*arguments, *arguments])  # a block may run many times
        return super().inlined(block, arguments)

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(inputs, descriptor, types, blocks)
        if not blocks and any(inputs) and all(map(self.is_constant, inputs)):
            self._constant.update(outputs)
        return outputs

    def is_constant(self, value: Value | None) -> bool:
        """Whether it is absent, a constant, or made of constants and so about to be folded."""
        return value in self._constant or (value is not None and fill_of(value) is not None)

    def is_read_once(self, value: Value) -> bool:
        return self._readers[value] <= 1

    def sole(self, value: Value, *types: str) -> OpDesc | None:
        """The op of one of these types that made `value`, if it is of no other use."""
        op = value.producer
        return op if op is not None and op.type in types and self.is_read_once(value) else None

    def number(self, value: Value) -> float | None:
        """The number that every element is."""
        if value in self.new.constants and all(size == 1 for size in value.shape):
            return float(item(self.new.constants[value]))
        return None if (fill := fill_of(value)) is None else float(fill)

    def beside_number(self, op: OpDesc | None) -> tuple[Value, float] | None:
        """The operands of a commutative op, if one of them is a number."""
        for value, other in both_orders(op):
            if (number := self.number(other)) is not None:
                return value, number
        return None

    def factors(self, value: Value, depth: int = 0) -> Product:
        """`value` as a product, through ops of its dtype that are of no other use."""
        number = self.number(value)
        if number is not None and 1 / MODEST < abs(number) < MODEST:
            return Product(number, {})
        whole, op = Product(1, {value: 1}), value.producer
        if op is None or depth == _MAX_DEPTH or (depth and not self.is_read_once(value)):
            return whole
        if any(x.dtype is not value.dtype and not x.weak for x in op.operands):
            return whole
        if op.type in ("mul", "div"):
            left, right = (self.factors(x, depth + 1) for x in op.operands)
            if op.type == "div" and not right.powers.keys().isdisjoint(left.powers):
                return whole  # x / x is not 1 everywhere
            found = left.times(right, 1 if op.type == "mul" else -1)
            return found if 1 / MODEST < abs(found.coefficient) < MODEST else whole
        if op.type == "neg":
            return Product(-1, {}).times(self.factors(op.operands[0], depth + 1))
        power = self._power(op)
        return whole if power is None else Product(1, {op.operands[0]: power})

    def _power(self, op: OpDesc) -> float | None:
        if op.type == "pow_constant":
            return float(op.descriptor.exponent)
        return self.number(op.operands[1]) if op.type == "pow" else _POWERS.get(op.type)

    def unscaled(self, value: Value) -> tuple[Value, float]:
        """A value and a number whose product is `value`."""
        coefficient, powers = self.factors(value)
        if list(powers.values()) == [1] and (inner := next(iter(powers))).type == value.type:
            return inner, coefficient
        return value, 1.0


def both_orders(op: OpDesc | None) -> list[list[Value]]:
    return [] if op is None else [op.operands, op.operands[::-1]]


def is_close(found: float, exact: float, dtype: DType) -> bool:
    """Whether a constant in a formula is `exact`, as nearly as arithmetic in `dtype` can tell."""
    return math.isclose(found, exact, rel_tol=3e-7 if compute_dtype(dtype) is float32 else 1e-15)
