"""The circular functions and their inverses."""

from __future__ import annotations

from ...dtypes import float32, float64
from ..tracer import Operand, Value, fma, promote, rare, where
from .arithmetic import abs, sqrt
from .coefficients import ASIN, ATAN, SIN, TAN
from .floats import PI, at_least, at_most, bits_of, flip_sign, format_of, odd_series, with_sign_of

# Pi as a sum of three floats, and the magnitude up to which that is precise enough.
_PI_PARTS = {
    float32: ("0x1.921fb6p+1", "-0x1.777a5cp-24", "-0x1.ee59dap-49"),
    float64: ("0x1.921fb54442d18p+1", "0x1.1a62633145c07p-53", "-0x1.f1976b7ed8fbcp-109"),
}
REDUCTION_LIMIT = {float32: 2.0**17, float64: 2.0**30}


def _subtract_multiple(a: Value, n: Value, period: float) -> Value:
    """a - n * period * pi."""
    for part in _PI_PARTS[a.dtype]:
        a = fma(n, -period * float.fromhex(part), a)
    return a


def _parity(shifted: Value) -> Value:
    """The sign bit where the integer in the low bits of `shifted` is odd."""
    return bits_of(shifted) << (8 * shifted.dtype.itemsize - 1)


def _sine(a: Value, n: Value) -> Value:
    """sin(a - n pi), never beyond 1 in magnitude."""
    r = _subtract_multiple(a, n, 1)
    return at_least(at_most(odd_series(r, r * r, SIN[a.dtype]), 1), -1)


def _unless_huge(function: str, x: Value, fast: Value) -> Value:
    return rare(abs(x) > REDUCTION_LIMIT[x.dtype], function, [x], fast)


def sin(x: Value) -> Value:
    a, rounder = abs(x), format_of(x).rounder
    shifted = fma(a, float(1 / PI), rounder)
    result = flip_sign(_sine(a, shifted - rounder), _parity(shifted))
    return _unless_huge("sin", x, with_sign_of(result, x))


def cos(x: Value) -> Value:
    a, rounder = abs(x), format_of(x).rounder
    shifted = fma(a, float(1 / PI), 0.5) + rounder
    result = flip_sign(_sine(a, (shifted - rounder) - 0.5), _parity(shifted))
    return _unless_huge("cos", x, result)


def tan(x: Value) -> Value:
    a, rounder = abs(x), format_of(x).rounder
    shifted = fma(a, float(2 / PI), rounder)
    r = _subtract_multiple(a, shifted - rounder, 0.5)
    t = odd_series(r, r * r, TAN[x.dtype])
    return _unless_huge("tan", x, with_sign_of(where(_parity(shifted) < 0, -1 / t, t), x))


def _folded_asin(a: Value) -> Value:
    """asin(a) for a <= 1/2, and above that acos(a) / 2, which is asin(sqrt((1 - a) / 2))."""
    square = where(a <= 0.5, a * a, fma(a, -0.5, 0.5))
    return odd_series(where(a <= 0.5, a, sqrt(square)), square, ASIN[a.dtype])


def _subtract_from_pi(multiple: float, angle: Value) -> Value:
    """multiple * pi - angle, for a power of two as the multiple."""
    high, low = format_of(angle).split(PI)
    return multiple * high - (angle - multiple * low)


def asin(x: Value) -> Value:
    angle = _folded_asin(abs(x))
    return with_sign_of(where(abs(x) <= 0.5, angle, _subtract_from_pi(0.5, 2 * angle)), x)


def acos(x: Value) -> Value:
    angle = _folded_asin(abs(x))
    outer = where(x < 0, _subtract_from_pi(1, 2 * angle), 2 * angle)
    return where(abs(x) <= 0.5, _subtract_from_pi(0.5, with_sign_of(angle, x)), outer)


def _quadrant_angle(ratio: Value, steep: Value) -> Value:
    """atan(ratio) for a ratio from 0 to 1, or atan(1 / ratio) where `steep`."""
    angle = odd_series(ratio, ratio * ratio, ATAN[ratio.dtype])
    return where(steep, _subtract_from_pi(0.5, angle), angle)


def atan(x: Value) -> Value:
    a = abs(x)
    return with_sign_of(_quadrant_angle(where(a > 1, 1 / a, a), a > 1), x)


def atan2(rise: Operand, run: Operand) -> Value:
    y, x = promote(rise, run)
    height, width = abs(y), abs(x)
    steep = height > width
    ratio = where(steep, width, height) / where(steep, height, width)
    # Equal sides include 0 / 0 and inf / inf.
    ratio = where(height == width, where(width == 0, width, 1), ratio)
    angle = _quadrant_angle(ratio, steep)
    return with_sign_of(where(bits_of(x) < 0, _subtract_from_pi(1, angle), angle), y)
