"""Conversions to and from the bits of the 16-bit floats, with the results of csrc/core/half.h."""

from __future__ import annotations

import functools

from proa.rules.dtypes import DType, bfloat16, float32, float64, int16, int32, int64
from proa.rules.scalar import ScalarProgram, Value, trace
from proa.rules.scalar.tracer import apply, where

_REBIAS = (127 - 15) << 23


@functools.cache
def widening(half: DType) -> ScalarProgram:
    """From the bits of `half`, as an int16, to float32."""
    return trace(_from_bfloat16 if half is bfloat16 else _from_float16, [int16])


@functools.cache
def narrowing(source: DType, half: DType) -> ScalarProgram:
    """From `source` to the bits of the nearest `half`, as an int16."""
    rounded = _to_bfloat16 if half is bfloat16 else _to_float16
    return trace(lambda value: rounded(_round_to_odd(value)).convert(int16), [source])


def _from_bfloat16(bits: Value) -> Value:
    return (bits.convert(int32) << 16).bitcast(float32)


def _from_float16(bits: Value) -> Value:
    extended = bits.convert(int32)
    magnitude = extended & 0x7FFF
    denormal = (magnitude.convert(float32) * 2.0**-24).bitcast(int32)
    normal = (magnitude << 13) + where(magnitude < 0x7C00, magnitude.constant(_REBIAS), 2 * _REBIAS)
    return (where(magnitude < 0x400, denormal, normal) | (extended & -(1 << 31))).bitcast(float32)


def _to_bfloat16(value: Value) -> Value:
    bits = value.bitcast(int32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return where(value == value, rounded, bits | 0x400000) >> 16


def _to_float16(value: Value) -> Value:
    bits = value.bitcast(int32)
    magnitude = bits & 0x7FFFFFFF
    # The last place of 0.5 is that of a denormal half, so the addition does the rounding.
    denormal = (apply("abs", value) + 0.5).bitcast(int32) - 0x3F000000
    normal = (magnitude + (0xFFF - _REBIAS) + ((magnitude >> 13) & 1)) >> 13
    special = where(magnitude > 0x7F800000, bits.constant(0x7E00), 0x7C00)
    finite = where(magnitude < 0x38800000, denormal, normal)
    return where(magnitude < 0x47800000, finite, special) | ((bits >> 16) & 0x8000)


def _round_to_odd(value: Value) -> Value:
    """A float32 that rounds to a shorter format as `value` would: if inexact, it is odd."""
    if value.dtype.itemsize < 4 or value.dtype is float32:
        return value.convert(float32)
    if value.dtype is int64:
        inexact = ((value > 1 << 53) | (value < -(1 << 53))) & ((value & 0x7FF) != 0)
        value = where(inexact, (value & ~0x7FF) | 0x800, value)
    exact = value.convert(float64)
    nearest = exact.convert(float32)
    rounded = nearest.convert(float64)
    overshot = (apply("abs", rounded) > apply("abs", exact)).convert(int32)
    odd = (nearest.bitcast(int32) - overshot) | (rounded != exact).convert(int32)
    return odd.bitcast(float32)
