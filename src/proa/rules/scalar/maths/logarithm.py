"""Logarithms, from log(x) = n log(2) + log(m) with m between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math
from fractions import Fraction

from ...dtypes import float32
from ..program import constant
from ..tracer import Value, fma, where
from .coefficients import LOG1P
from .floats import LN2, bits_of, format_of, polynomial

_LOG10_OF_2 = Fraction("0.3010299956639811952137388947244930267682")


def decompose(x: Value) -> tuple[Value, Value]:
    """n and m for a finite x > 0."""
    format = format_of(x)
    width = format.mantissa_bits
    # A denormal is normalised, and then given an exponent field below zero.
    normalised = bits_of(x * 2.0**width) - (width << width)
    bits = where(x < 2.0 ** (1 - format.bias), normalised, bits_of(x))
    lowest_m = constant(math.sqrt(0.5), x.dtype).immediate
    above = bits - lowest_m
    m = ((above & ((1 << width) - 1)) + lowest_m).bitcast(x.dtype)
    if x.dtype is float32:
        return (above >> width).convert(float32), m
    # Before AVX-512, vectors of int64 neither convert nor shift with their sign. So n + 2048 is put
    # in the low bits of a large float.
    rounder = constant(format.rounder, x.dtype).immediate
    shifted = above.logical_shift_right(width) ^ (rounder | 2048)
    return shifted.bitcast(x.dtype) - (format.rounder + 2048), m


def with_special_cases(x: Value, logarithm: Value) -> Value:
    """`logarithm` for a finite x > 0, and what every logarithm gives elsewhere."""
    return where(
        x <= 0, where(x == 0, x.constant(-math.inf), math.nan), where(x < math.inf, logarithm, x)
    )


def _log_near_one(m: Value) -> Value:
    f = m - 1
    return fma(f * f, polynomial(f, LOG1P[m.dtype]), f)


def log(x: Value) -> Value:
    n, m = decompose(x)
    return with_special_cases(x, fma(n, float(LN2), _log_near_one(m)))


def log2(x: Value) -> Value:
    n, m = decompose(x)
    return with_special_cases(x, fma(_log_near_one(m), float(1 / LN2), n))


def log10(x: Value) -> Value:
    n, m = decompose(x)
    high, low = format_of(x).split(_LOG10_OF_2)
    fraction = fma(_log_near_one(m), float(_LOG10_OF_2 / LN2), n * low)
    return with_special_cases(x, fma(n, high, fraction))


def log1p(x: Value) -> Value:
    u = 1 + x
    n, m = decompose(u)
    lost = (x - (u - 1)) / u  # what rounding u took from its logarithm
    result = with_special_cases(u, fma(n, float(LN2), _log_near_one(m) + lost))
    return where(u == 1, x, result)
