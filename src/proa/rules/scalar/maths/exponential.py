"""exp and the hyperbolic functions, from exp(x) = 2^n exp(r) with |r| <= log(2) / 2."""

from __future__ import annotations

from ..tracer import Value, fma, where
from .arithmetic import abs
from .coefficients import EXP, EXPM1, SINH
from .floats import LN2, at_least, at_most, bits_of, format_of, odd_series, polynomial, with_sign_of


class Reduction:
    """Finds the n of exp(rate * x), and scales by 2^(n + offset)."""

    def __init__(self, x: Value, *, rate: int = 1, offset: int = 0, factors: int = 2) -> None:
        self._format = format_of(x)
        # The sum's low bits are the biased exponents of `factors` powers of two, added up.
        rounder = self._format.rounder + factors * self._format.bias + offset
        shifted = fma(x, float(rate / LN2), rounder)
        self._exponents = bits_of(shifted)
        self.n = shifted - rounder

    def rest(self, x: Value, low: Value | None = None) -> Value:
        """r for x, or for the unrounded sum x + low."""
        high_ln2, low_ln2 = self._format.split(LN2)
        r = fma(self.n, -high_ln2, x)
        return fma(self.n, -low_ln2, r) if low is None else r + fma(self.n, -low_ln2, low)

    def power(self) -> Value:
        """With one factor: the power of two, which must be a normal number."""
        return self._power(self._exponents)

    def scale(self, y: Value) -> Value:
        """With two factors: y times the power of two, which may be far out of the float range."""
        half = self._exponents.logical_shift_right(1)
        return y * self._power(half) * self._power(self._exponents - half)

    def _power(self, exponent: Value) -> Value:
        return (exponent << self._format.mantissa_bits).bitcast(self._format.dtype)


def exp_limit(x: Value) -> float:
    """The largest magnitude that `Reduction.scale` covers: well past overflow and underflow."""
    return float(2 * (format_of(x).bias - 8) * LN2)


def expm1_near_zero(r: Value) -> Value:
    return fma(r * r, polynomial(r, EXPM1[r.dtype]), r)


def exp(x: Value) -> Value:
    x = at_least(at_most(x, exp_limit(x)), -exp_limit(x))
    reduction = Reduction(x)
    return reduction.scale(polynomial(reduction.rest(x), (1, *EXP[x.dtype])))


def expm1(x: Value) -> Value:
    format = format_of(x)
    saturation = -format.mantissa_bits
    clamped = at_least(at_most(x, float((format.bias + 1.25) * LN2)), saturation)
    # Half of 2^n is finite wherever the result is.
    reduction = Reduction(clamped, offset=-1, factors=1)
    half = reduction.power()
    result = 2 * fma(half, expm1_near_zero(reduction.rest(clamped)), half - 0.5)
    return where(abs(x) < 2.0 ** -(format.mantissa_bits + 2), x, result)


def tanh(x: Value) -> Value:
    """q / (q + 2) for q = expm1(2 |x|), which is exactly 1 well before the clamp."""
    a = at_most(abs(x), format_of(x).mantissa_bits / 2)
    reduction = Reduction(a, rate=2, factors=1)
    # The error in log(2) grows with n, but the result's slope falls faster.
    half_r = fma(reduction.n, -float(LN2 / 2), a)
    series = [c * 2 ** (k + 1) for k, c in enumerate((1, *EXPM1[x.dtype]))]
    power = reduction.power()
    q = fma(power * half_r, polynomial(half_r, series), power - 1)
    return with_sign_of(q / (q + 2), x)


def sinh(x: Value) -> Value:
    a = abs(x)
    half = _half_exp(a)
    near_zero = odd_series(a, a * a, SINH[x.dtype])
    return with_sign_of(where(a < 1, near_zero, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return at_least(half + 0.25 / half, 1)


def _half_exp(a: Value) -> Value:
    """exp(a) / 2 for a >= 0, which is finite for a while after exp(a) has overflowed."""
    a = at_most(a, exp_limit(a))
    reduction = Reduction(a, offset=-1)
    return reduction.scale(1 + expm1_near_zero(reduction.rest(a)))
