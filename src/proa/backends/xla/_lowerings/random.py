"""The CPU's random draws, bit for bit: see csrc/kernels/random.cc.

A 32-bit word is held in an int64, and an int64 also stands for the unsigned number of its bits.
"""

from __future__ import annotations

import functools
import math

from proa.backends.xla._arrays import Array, apply, full, iota, where
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import entry, loop, repeat, total, with_entry
from proa.backends.xla._scalars import cast, evaluate
from proa.backends.xla._text import Sizes
from proa.rules.dtypes import DType, bfloat16, compute_dtype, float16, float32, float64, int64
from proa.rules.scalar import ScalarProgram, maths, trace

_LOW = (1 << 32) - 1
_SIGN = -(1 << 63)
_SIGNIFICAND_BITS = {bfloat16: 8, float16: 11, float32: 24, float64: 53}


@lowers("random_uniform")
def random_uniform(site: Site, state: Array, size: Sizes, dtype: DType) -> Array:
    words = _stream(state, math.prod(size), compute_dtype(dtype).itemsize)
    return _fraction(words, _SIGNIFICAND_BITS[dtype], compute_dtype(dtype)).reshaped(size)


@lowers("random_normal")
def random_normal(site: Site, state: Array, size: Sizes, dtype: DType) -> Array:
    dtype, count = compute_dtype(dtype), math.prod(size)
    pairs, bits = -(-count // 2), 8 * dtype.itemsize - 1
    words = _stream(state, 2 * pairs, dtype.itemsize).reshaped((pairs, 2))
    first, second = (_fraction(words.sliced(1, i, 1), bits, dtype) for i in range(2))
    log, cos, sin = (functools.partial(_exactly, name) for name in ("log", "cos", "sin"))
    radius = apply("sqrt", log(first + 0.5 ** (bits + 1)) * -2)
    angle = second * (2 * math.pi)
    turned = where(iota(site.function, (1, 2), 1).equals(0), cos(angle), sin(angle))
    return (radius * turned).reshaped((2 * pairs,)).cropped((count,)).reshaped(size)


@lowers("random_integers")
def random_integers(site: Site, state: Array, size: Sizes, low: int, high: int) -> Array:
    span = high - low
    ranges = full(site.function, _signed(span), int64, (math.prod(size),))
    draws = _bounded(state, ranges, full(site.function, _signed(2**64 % span), int64))
    return (draws + low).reshaped(size).within(low, high - 1)


@lowers("random_permutation")
def random_permutation(site: Site, state: Array, size: int) -> Array:
    ranges = iota(site.function, (size,), 0) + 1
    spare = apply("remainder", apply("remainder", 1 << 62, ranges) * 4, ranges)

    def turn(i: Array, out: Array) -> list[Array]:
        place = entry(out, i)
        return [with_entry(with_entry(out, i, entry(out, place)), place, i)]

    return repeat(0, size, [_bounded(state, ranges, spare)], turn)[0].within(0, size - 1)


def _philox(state: Array, blocks: Array) -> list[Array]:
    """The four words of each block."""
    seed, offset = (state.sliced(0, i, 1) for i in range(2))
    a, b, c, d = blocks & _LOW, blocks >> 32, offset & _LOW, offset >> 32
    for turn in range(10):
        key_low, key_high = seed + turn * 0x9E3779B9, (seed >> 32) + turn * 0xBB67AE85
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = ((right >> 32) ^ b ^ key_low) & _LOW, right
        c, d = ((left >> 32) ^ d ^ key_high) & _LOW, left
    return [a, b & _LOW, c, d & _LOW]


def _stream(state: Array, count: int, itemsize: int) -> Array:
    """The first `count` words, of four or eight bytes."""
    per_block = 16 // itemsize
    places = iota(state.function, (count,), 0)
    words = _philox(state, places >> (per_block // 2))
    if itemsize == 8:
        return where((places & 1).equals(0), _joined(*words[:2]), _joined(*words[2:]))
    low, high = (where((places & 1).equals(0), *pair) for pair in (words[:2], words[2:]))
    return where((places & 2).equals(0), low, high)


def _joined(low: Array, high: Array) -> Array:
    return low | (high << 32)


def _fraction(words: Array, bits: int, dtype: DType) -> Array:
    return cast(words >> (8 * dtype.itemsize - bits), dtype) * 0.5**bits


def _exactly(name: str, x: Array) -> Array:
    return evaluate(_program(name, x.dtype), [x], exact=True)


@functools.cache
def _program(name: str, dtype: DType) -> ScalarProgram:
    return trace(getattr(maths, name), [dtype])


def _bounded(state: Array, ranges: Array, spare: Array) -> Array:
    """Even draws below `ranges`, a vector. `spare` is what 2**64 leaves over them."""
    places = iota(state.function, ranges.shape, 0)

    def is_biased(words: Array) -> Array:
        return ((words * ranges) ^ _SIGN) < (spare ^ _SIGN)

    def again(attempt: Array, words: Array) -> list[Array]:
        fresh = _joined(*_philox(state, (attempt << 48) | places)[:2])
        return [attempt + 1, where(is_biased(words), fresh, words)]

    start = [full(state.function, 1, int64), _stream(state, ranges.shape[0], 8)]
    _, words = loop(start, lambda _, words: total(is_biased(words), "maximum"), again)
    return _high_half(words, ranges)


def _high_half(a: Array, b: Array) -> Array:
    """Of the 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW, a >> 32, b & _LOW, b >> 32
    middle = a_high * b_low + ((a_low * b_low) >> 32)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & _LOW)) >> 32)


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
