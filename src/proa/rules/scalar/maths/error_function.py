"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from ...dtypes import float32, float64
from ..tracer import Value, fma, where
from .arithmetic import abs, sqrt
from .coefficients import ERF, ERF_STRETCHED, ERFC, ERFINV_BODY, ERFINV_FAR, ERFINV_TAIL
from .exponential import Reduction, expm1_near_zero
from .floats import at_least, at_most, exact_product, polynomial, with_sign_of
from .logarithm import log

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


def erfinv(x: Value) -> Value:
    # erfinv(x) / x is smooth in w, and nearly linear in its root where w is large.
    w = -log(fma(-x, x, 1))
    root = sqrt(w)
    if x.dtype is float32:
        body = polynomial(w - 2.5, ERFINV_BODY[float32])
        ratio = where(w < 5, body, polynomial(root - 3, ERFINV_TAIL[float32]))
    else:
        tail = polynomial(root - 3.25, ERFINV_TAIL[float64])
        tail = where(root < 4, tail, polynomial(root - 5, ERFINV_FAR[float64]))
        ratio = where(w < 6.25, polynomial(w - 3.125, ERFINV_BODY[float64]), tail)
    return x * where(w == math.inf, w, ratio)


def _tail(a: Value) -> Value:
    """erfc(a) = exp(-a^2) (1 + q) / (1 + 2 a) for a >= 0, where q stays between 0 and 0.3."""
    t = a / (a + 3)
    q = t * polynomial(t - 0.5, ERFC[a.dtype])
    exponent, exponent_low = exact_product(a, -a)
    reduction = Reduction(exponent)
    p = expm1_near_zero(reduction.rest(exponent, exponent_low))
    return reduction.scale((1 + (fma(p, q, q) + p)) / fma(a, 2, 1))
