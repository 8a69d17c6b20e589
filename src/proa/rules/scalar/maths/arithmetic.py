"""Signs, extremes, rounding and division with a remainder."""

from __future__ import annotations

import math

from ..program import Fault
from ..tracer import Operand, Value, apply, fault, fma, promote, rare, where
from .floats import at_least, at_most, format_of, with_sign_of


def abs(x: Value) -> Value:
    if x.dtype.is_floating_point:
        return apply("abs", x)
    return where(x < 0, -x, x) if x.dtype.is_signed else x


def sign(x: Value) -> Value:
    positive = where(x > 0, x.constant(1), 0)
    return where(x < 0, -1, positive) if x.dtype.is_signed else positive


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf if x.dtype.is_floating_point else x != x


def maximum(left: Operand, right: Operand) -> Value:
    a, b = promote(left, right)
    return _or_nan(at_least(a, b), right)


def minimum(left: Operand, right: Operand) -> Value:
    a, b = promote(left, right)
    return _or_nan(at_most(a, b), right)


def _or_nan(result: Value, other: Operand) -> Value:
    if not result.dtype.is_floating_point:
        return result
    if isinstance(other, Value):
        return where(other != other, other, result)
    return result.constant(other) if math.isnan(other) else result


def floor(x: Value) -> Value:
    return _to_integer("floor", x)


def ceil(x: Value) -> Value:
    return _to_integer("ceil", x)


def trunc(x: Value) -> Value:
    return _to_integer("trunc", x)


def round(x: Value) -> Value:
    return _to_integer("roundeven", x)


def _to_integer(op: str, x: Value) -> Value:
    return apply(op, x) if x.dtype.is_floating_point else x


def trunc_divide(dividend: Operand, divisor: Operand) -> Value:
    a, b = promote(dividend, divisor)
    if a.dtype.is_floating_point:
        return trunc(a / b)
    quotient = apply("quot", a, _safe_divisor(b))
    return where(b == -1, -a, quotient) if a.dtype.is_signed else quotient


def fmod(dividend: Operand, divisor: Operand) -> Value:
    a, b = promote(dividend, divisor)
    if not a.dtype.is_floating_point:
        return apply("rem", a, _safe_divisor(b))
    # While floats count every integer the quotient is right or one too large, and the rest exact.
    size, unit = abs(a), abs(b)
    quotient = size / unit
    rest = fma(-trunc(quotient), unit, size)
    rest = where(size < unit, size, where(rest < 0, rest + unit, rest))
    uncountable = quotient >= 2.0 ** format_of(a).mantissa_bits
    return rare(uncountable, "fmod", [a, b], with_sign_of(rest, a))


def remainder(dividend: Operand, divisor: Operand) -> Value:
    a, b = promote(dividend, divisor)
    rest = fmod(a, b)
    return where(_opposes(rest, b), rest + b, rest)


def floor_divide(dividend: Operand, divisor: Operand) -> Value:
    a, b = promote(dividend, divisor)
    rest = fmod(a, b)
    borrow = where(_opposes(rest, b), a.constant(1), 0)
    if not a.dtype.is_floating_point:
        return trunc_divide(a, b) - borrow
    # floor(a / b) would be one too large where the quotient rounds up to an integer.
    nearly = (a - rest) / b - borrow
    whole = floor(nearly)
    whole = where(nearly - whole > 0.5, whole + 1, whole)
    return where(b == 0, a / b, with_sign_of(abs(whole), a / b))


def _opposes(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _safe_divisor(divisor: Value) -> Value:
    """1 in place of the divisors that trap: 0, and -1 under the lowest integer."""
    traps = divisor == 0
    fault(traps, Fault.ZERO_DIVISION)
    if divisor.dtype.is_signed:
        traps = traps | (divisor == -1)
    return where(traps, 1, divisor)
