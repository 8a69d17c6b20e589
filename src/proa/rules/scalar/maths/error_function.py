"""The error function and its complement."""

from __future__ import annotations

from ...dtypes import float32, float64
from ..tracer import Value, fma, where
from .arithmetic import abs, sqrt
from .coefficients import ERF, ERF_STRETCHED, ERFC
from .exponential import Reduction, expm1_near_zero
from .floats import at_least, at_most, exact_product, polynomial, with_sign_of

_ERFC_UNDERFLOW = {float32: 10.1, float64: 27.3}


def erf(x: Value) -> Value:
    if x.dtype is float32:
        # One polynomial covers the whole range, since u / sqrt(1 + u^2) levels off by itself.
        x = at_least(at_most(x, 5), -5)
        u = fma(x, polynomial(x * x, ERF_STRETCHED[float32]), x)
        return u / sqrt(fma(u, u, 1))
    a = abs(x)
    near_zero = fma(a, polynomial(a * a, ERF[x.dtype]), a)
    return with_sign_of(where(a < 1, near_zero, 1 - _tail(at_most(a, 6))), x)


def erfc(x: Value) -> Value:
    tail = _tail(at_most(abs(x), _ERFC_UNDERFLOW[x.dtype]))
    return where(x < 0, 2 - tail, tail)


def _tail(a: Value) -> Value:
    """erfc(a) = exp(-a^2) (1 + q) / (1 + 2 a) for a >= 0, where q stays between 0 and 0.3."""
    t = a / (a + 3)
    q = t * polynomial(t - 0.5, ERFC[a.dtype])
    exponent, exponent_low = exact_product(a, -a)
    reduction = Reduction(exponent)
    p = expm1_near_zero(reduction.rest(exponent, exponent_low))
    return reduction.scale((1 + (fma(p, q, q) + p)) / fma(a, 2, 1))
