"""The layout of floats, and the steps that the approximations share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ...dtypes import DType, float32, float64, int32, int64
from ..program import constant
from ..tracer import Operand, Value, fma, where

LN2 = Fraction("0.6931471805599453094172321214581765680755")
PI = Fraction("3.1415926535897932384626433832795028841972")


@dataclass(frozen=True)
class Format:
    dtype: DType
    integer: DType
    mantissa_bits: int
    bias: int

    @property
    def sign_bit(self) -> int:
        return 1 << (8 * self.dtype.itemsize - 1)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.mantissa_bits

    def split(self, number: Fraction) -> tuple[float, float]:
        """The nearest float, and what that leaves out."""
        high = constant(float(number), self.dtype).value
        return high, float(number - Fraction(high))


_FORMATS = {float32: Format(float32, int32, 23, 127), float64: Format(float64, int64, 52, 1023)}


def format_of(x: Value) -> Format:
    if x.dtype not in _FORMATS:
        raise TypeError(f"expected a float, but got {x.dtype}")
    return _FORMATS[x.dtype]


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x).integer)


def flip_sign(x: Value, bits: Value) -> Value:
    """`x`, negated where `bits` is the sign bit; elsewhere `bits` must be 0."""
    return (bits_of(x) ^ bits).bitcast(x.dtype)


def with_sign_of(x: Value, source: Value) -> Value:
    """`x`, negated where `source` has its sign bit set."""
    return flip_sign(x, bits_of(source) & format_of(x).sign_bit)


# These two keep a NaN in `x`, and are one instruction on x86.
def at_most(x: Value, limit: Operand) -> Value:
    return where(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return where(x < limit, limit, x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, lowest power first."""
    if len(coefficients) > 13:
        # Two chains side by side halve the wait; the last steps, which set the error, stay in one.
        square = x * x
        odd, even = (polynomial(square, coefficients[start::2]) for start in (3, 2))
        return fma(fma(fma(odd, x, even), x, coefficients[1]), x, coefficients[0])
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def odd_series(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """x + x^3 P(x^2), given x^2."""
    return fma(x * square, polynomial(square, coefficients), x)


def exact_sum(larger: Operand, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. `larger` is the larger in magnitude, or 0."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product and its error."""
    product = a * b
    return product, fma(a, b, -product)
