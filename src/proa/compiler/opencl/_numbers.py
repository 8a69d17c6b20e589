"""Converts single numbers without the 64-bit types, which some devices lack."""

from __future__ import annotations

import ctypes
import functools
import struct

from proa import _C_ops
from proa.autograd._recorder import paused
from proa.rules.dtypes import DType, float32, float64, int32, int64
from proa.rules.scalar import ScalarProgram, Value, trace
from proa.rules.scalar.tracer import where

_REBIAS = 1023 - 127


def converted_bits(number: float, *dtypes: DType) -> int:
    """The bits of a Python number that eager mode has cast to each of `dtypes` in turn."""
    packed = struct.pack("<d", number) if isinstance(number, float) else int(number)
    return _converted_bits(packed, dtypes)


@functools.lru_cache(4096)
def _converted_bits(packed: bytes | int, dtypes: tuple[DType, ...]) -> int:
    with paused():
        if isinstance(packed, bytes):
            tensor = _C_ops.full((), struct.unpack("<d", packed)[0], float64)
        else:
            tensor = _C_ops.full((), packed, int64)
        for dtype in dtypes:
            tensor = _C_ops.cast(tensor, dtype)
        raw = ctypes.string_at(tensor.data_ptr(), tensor.dtype.itemsize)
    return int.from_bytes(raw, "little")


def can_narrow(source: DType, target: DType) -> bool:
    return target is float32 or (source is int64 and target.is_signed and target <= int32)


@functools.cache
def from_words(source: DType, target: DType) -> ScalarProgram:
    """From the low and the high int32 of a float64 or an int64, to a dtype it `can_narrow` to."""
    if target is not float32:
        return trace(lambda low, _: low.convert(target), [int32, int32])
    return trace(_from_float64 if source is float64 else _from_int64, [int32, int32])


def _from_float64(low: Value, high: Value) -> Value:
    """Rounds to the nearest. Only a denormal result is rounded twice."""
    magnitude = high & 0x7FFFFFFF
    exponent = magnitude >> 20
    is_tiny = exponent <= _REBIAS
    rebias = where(is_tiny, low.constant((_REBIAS - 64) << 20), _REBIAS << 20)
    bits = (((magnitude - rebias) & 0x0FFFFFFF) << 3) | low.logical_shift_right(29)
    bits = bits + (((low & 0x1FFFFFFF) + 0x0FFFFFFF + (bits & 1)) >> 29)
    bits = where(is_tiny, (bits.bitcast(float32) * 2.0**-64).bitcast(int32), bits)
    is_nan = (magnitude > 0x7FF00000) | ((magnitude == 0x7FF00000) & (low != 0))
    bits = where(
        exponent >= _REBIAS + 255, where(is_nan, low.constant(0x7FC00000), 0x7F800000), bits
    )
    bits = where(exponent <= _REBIAS - 64, 0, bits)
    return (bits | (high & -(1 << 31))).bitcast(float32)


def _from_int64(low: Value, high: Value) -> Value:
    """Rounds to the nearest where an int32 holds the number, and within 2 ulp elsewhere."""
    carried = high.convert(float32) + (low < 0).convert(float32)
    return carried * 2.0**32 + low.convert(float32)
