"""Powers of floats and of integers."""

from __future__ import annotations

import math
from fractions import Fraction

from ..tracer import Operand, Value, fma, promote, where
from .arithmetic import abs, trunc
from .coefficients import ATANH, EXPM1
from .exponential import Reduction, exp_limit
from .floats import (
    LN2,
    at_least,
    at_most,
    exact_product,
    exact_sum,
    format_of,
    polynomial,
    with_sign_of,
)
from .logarithm import decompose, with_special_cases


def pow(base: Operand, exponent: Operand) -> Value:
    x, y = promote(base, exponent)
    return _float_power(x, y) if x.dtype.is_floating_point else _integer_power(x, y)


def _integer_power(x: Value, y: Value) -> Value:
    """Wraps. As in PyTorch, a negative exponent gives 0 unless the base is 1 or -1."""
    result, square = x.constant(1), x
    for bit in range(8 * x.dtype.itemsize - x.dtype.is_signed):
        result = result * where((y & (1 << bit)) != 0, square, 1)
        square = square * square
    return where((y < 0) & (abs(x) != 1), 0, result) if x.dtype.is_signed else result


def _float_power(x: Value, y: Value) -> Value:
    a = abs(x)
    high, low = _wide_log(a)
    product, error = exact_product(with_special_cases(a, high), y)
    limit = exp_limit(x)
    error = where(abs(product) < limit, fma(low, y, error), 0)
    result = _exp_of_sum(at_least(at_most(product, limit), -limit), error)
    result = where((a == 1) | (y == 0), 1, result)

    fractional = trunc(y) != y
    odd = ~fractional & (trunc(0.5 * y) != 0.5 * y)
    result = where(odd, with_sign_of(result, x), result)
    return where(fractional & (x < 0) & (a < math.inf), math.nan, result)


def _wide_log(a: Value) -> tuple[Value, Value]:
    """log(a) as a sum of two floats: a power's error is this one's times the exponent."""
    format = format_of(a)
    n, m = decompose(a)
    # log(m) = 2 atanh(s) = 2 s + 2 s^3 / 3 + ... for s = (m - 1) / (m + 1).
    divisor, divisor_low = exact_sum(1, m)
    inverse = 1 / divisor
    s = (m - 1) * inverse
    s_low = fma(-s, divisor_low, fma(-s, divisor, m - 1)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    two_thirds, two_thirds_low = format.split(Fraction(2, 3))
    cubic, low = exact_product(cube, two_thirds)
    low = fma(fma(square_low, s, cube_low), two_thirds, fma(cube, two_thirds_low, low))
    low = fma(2 * s_low, polynomial(square, (1, 1, 1)), low)

    high_ln2, low_ln2 = format.split(LN2)
    high, error = exact_product(n, high_ln2)
    low = low + fma(n, low_ln2, error)
    for term in (2 * s, cubic, cube * square * polynomial(square, ATANH[a.dtype])):
        high, error = exact_sum(high, term)
        low = low + error
    return high, low


def _exp_of_sum(high: Value, low: Value) -> Value:
    """exp(high + low), in effect rounded once, so that a power that is a float comes out exact."""
    reduction = Reduction(high)
    high_ln2, low_ln2 = format_of(high).split(LN2)
    r_high, r_low = fma(reduction.n, -high_ln2, high), fma(reduction.n, -low_ln2, low)
    r = r_high + r_low
    head, tail = exact_sum(1, r_high)
    return reduction.scale(head + fma(r * r, polynomial(r, EXPM1[r.dtype]), tail + r_low))
