"""Fourier transforms, as matrix products in float64, and the mel scale."""

from __future__ import annotations

import functools
import math

import numpy as np

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import index_select, stack
from proa.functions._arguments import cast_to, wrap_dim
from proa.nn import functional as F
from proa.onnx._limits import check_shape as check_size
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_rank, check_shape
from proa.onnx._values import Array, Known, constant, dtype_of
from proa.rules.dtypes import float64

_LONGEST_MATRIX = 128  # a longer transform is made of shorter ones
_LONGEST = 1 << 24

# Complex numbers lie along a last axis of (real, imaginary). A real signal has only the first.


@converter("DFT")
def dft(node: Node) -> Tensor:
    x, is_inverse, is_onesided = _signal(node), node.attr("inverse"), node.attr("onesided")
    axis = wrap_dim(_number(node, 2) if node.has(2) else node.attr("axis", -2), x.ndim)
    if axis == x.ndim - 1:
        raise ValueError(f"the last axis of {tuple(x.shape)} holds real and imaginary parts")
    x, is_half = x.movedim(axis, -2), is_inverse and is_onesided
    given = int(x.shape[-2])
    length = _checked(_number(node, 1) if node.has(1) else 2 * (given - 1) if is_half else given)
    if is_half:  # each of these bins stands for its mirror image too
        bins = np.arange(length // 2 + 1)
        x = _cut(x, len(bins)) * constant(np.where(2 * bins % length, 2.0, 1.0)[:, None])
    y = _transformed(_cut(x, length), 1 if is_inverse else -1)
    if is_inverse:
        y = (y[..., :1] if is_half else y) / length
    elif is_onesided:
        y = y[..., : length // 2 + 1, :]
    return cast_to(y.movedim(-2, axis), node.dtype(0))


@converter("STFT", fixed=(2,))
def stft(node: Node) -> Tensor:
    check_rank(node, 0, "the signal", 3)
    x, step = _signal(node), _number(node, 1)
    batch, samples, parts = x.shape
    default = math.prod(node.shape(2)) if node.has(2) else samples
    length = _checked(_number(node, 3) if node.has(3) else int(default))
    check_shape(node, 2, "the window", (length,))
    if step < 1 or (isinstance(samples, int) and samples < length):
        raise ValueError(f"{samples} samples have no frames of {length} at a step of {step}")
    count = (samples - length) // step + 1
    places = (ops.iota(count) * step).unsqueeze(1) + ops.iota(length)
    frames = index_select(x, 1, places.flatten()).reshape(batch, count, length, parts)
    y = _transformed(frames * node.tensor(2).unsqueeze(1) if node.has(2) else frames, -1)
    return cast_to(y[:, :, : length // 2 + 1] if node.attr("onesided") else y, node.dtype(0))


def _signal(node: Node) -> Tensor:
    shape = node.shape(0)
    if len(shape) < 2 or int(shape[-1]) not in (1, 2):
        raise ValueError(f"the signal {shape} needs a last axis of 1, or of 2 if it is complex")
    return cast_to(node.tensor(0), float64)


def _number(node: Node, position: int) -> int:
    return int(node.array(position).item())


def _checked(length: int) -> int:
    if not 1 <= length <= _LONGEST:
        raise ValueError(f"a transform's length must be from 1 to {_LONGEST}, but is {length}")
    return length


def _cut(x: Tensor, length: int) -> Tensor:
    """Or extended by zeros."""
    missing = length - int(x.shape[-2])
    return F.pad(x, (0, 0, 0, missing)) if missing else x


def _transformed(x: Tensor, sign: int) -> Tensor:
    """The sums of `x[j] * exp(sign * 2 pi i j k / length)` along the last axis but one."""
    leading, length, parts = x.shape[:-2], int(x.shape[-2]), int(x.shape[-1])
    if length <= _LONGEST_MATRIX:
        rows = x.reshape(math.prod(leading), length * parts)
        return (rows @ _matrix(length, parts, sign).tensor()).reshape(*leading, length, 2)
    across = max(n for n in range(1, _LONGEST_MATRIX + 1) if length % n == 0)
    if across == 1:
        return _by_convolution(x, length, sign)
    # Cooley and Tukey's split: transform the columns of a table, turn them, and then the rows.
    down = length // across
    columns = _transformed(x.reshape(*leading, across, down, parts).transpose(-3, -2), sign)
    turned = _times(columns, _turns(np.outer(np.arange(down), np.arange(across)), length, sign))
    y = _transformed(turned.transpose(-3, -2), sign)
    return y.transpose(-3, -2).reshape(*leading, length, 2)


def _by_convolution(x: Tensor, length: int, sign: int) -> Tensor:
    """Bluestein's method, for a length without small factors."""
    chirp = _turns(np.arange(length) ** 2, 2 * length, sign)
    longer = 1 << (2 * length - 1).bit_length()
    kernel = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transformed(_cut(_times(x, chirp), longer), -1)
    return _times(
        _cut(_transformed(_times(spectrum, np.fft.fft(kernel) / longer), 1), length), chirp
    )


def _turns(numerators: Array, denominator: int, sign: int) -> Array:
    return np.asarray(np.exp(sign * 2j * np.pi * (numerators % denominator) / denominator))


@functools.lru_cache(maxsize=32)
def _matrix(length: int, parts: int, sign: int) -> Known:
    turns = _turns(np.outer(np.arange(length), np.arange(length)), length, sign)
    return Known(np.stack([turns, 1j * turns][:parts], 1).view(np.float64).reshape(-1, 2 * length))


def _times(x: Tensor, factors: Array) -> Tensor:
    a, b = constant(factors.real), constant(factors.imag)
    if x.shape[-1] == 1:
        return stack([x[..., 0] * a, x[..., 0] * b], -1)
    return stack([x[..., 0] * a - x[..., 1] * b, x[..., 0] * b + x[..., 1] * a], -1)


@converter("MelWeightMatrix", fixed=(3, 4))
def mel_weight_matrix(node: Node) -> Known:
    bands, length, rate = (_number(node, position) for position in range(3))
    check_size("the result", (length // 2 + 1, bands))
    low, high = (math.log1p(node.array(position).item() / 700) for position in (3, 4))
    hertz = 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2))
    if rate < 1 or not 0 <= low <= high or (length + 1) * hertz[-1] // rate > length // 2 + 1:
        raise ValueError(f"the edges must be in order, from 0 to half the sample rate of {rate}")
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rise, fall = (bins - left) / (centre - left).clip(1), (right - bins) / (right - centre).clip(1)
    weights = np.where(bins == centre, 1, np.minimum(rise, fall).clip(0))
    return Known(weights.astype(dtype_of(node.attr("output_datatype")).name))
