"""Products and convolutions of 8-bit integers, summed exactly by the floating-point kernels.

float32 holds every integer up to 2 ** 24, so a sum is exact, in any order, if no part of it passes
that. A constant weight is cut along the summed axis into pieces that keep to the bound. float64
takes what cannot be cut so.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import cast_to, surely_differ
from proa.nn.functional._convolution import convolve
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import along, are_constant, kept, sliding_window
from proa.onnx._ops.quantization import Elements, saturated
from proa.onnx._values import Array, Known
from proa.rules.dtypes import DType, float32, float64, int8, int32, uint8

_STEPS = 255  # between the lowest and the highest code
_MOST_WEIGHT = 2**24 // _STEPS
_MOST_PIECES = 16


class _Codes(NamedTuple):
    """The inputs that hold some codes and their zero point, which may vary along `axis`."""

    position: int
    zero_point: int
    axis: int | None = None


def _lined_up(numbers: Elements, axis: int | None, rank: int) -> Elements:
    """Shapes a scale or a zero point to broadcast. `axis` counts from the end if it is negative."""
    if tuple(numbers.shape) in ((), (1,)):
        return numbers.reshape(())
    if axis is None:
        raise ValueError(f"a scale or zero point must be one number, not {tuple(numbers.shape)}")
    return numbers if numbers.ndim > 1 else numbers.reshape([-1] + [1] * (rank - 1 - axis % rank))


def _centred(node: Node, codes: _Codes, dtype: DType) -> Tensor:
    x = ops.cast(node.tensor(codes.position), dtype)
    if not node.has(codes.zero_point):
        return x
    return x - _lined_up(ops.cast(node.tensor(codes.zero_point), dtype), codes.axis, x.ndim)


def _pieces(weight: Array, inner: int, summed: tuple[int, ...]) -> list[Known]:
    """Cuts along `inner`, one of the `summed` axes. Gives nothing if a few cuts are not enough.

    An input less its zero point lies in a range of 255 steps around 0. So no part of a sum passes
    255 times the total of the positive weights, or of the negative ones.
    """

    def fits(piece: Array) -> bool:
        totals = (np.maximum(sign * piece, 0).sum(summed, np.float64) for sign in (1, -1))
        return all(total.max(initial=0) <= _MOST_WEIGHT for total in totals)

    for count in range(1, min(_MOST_PIECES, weight.shape[inner]) + 1):
        pieces = np.array_split(weight, count, inner)
        if all(map(fits, pieces)):
            return [Known(np.ascontiguousarray(piece)) for piece in pieces]
    return []


def _exact(
    node: Node,
    x: _Codes,
    weight: _Codes,
    summed: tuple[int, ...],
    product: Callable[[Tensor, Tensor, slice], Tensor],
    in_float32: bool = True,
) -> Tensor:
    """`product` takes a piece of the weight, and where along the first `summed` axis it is from."""
    for codes in (x, weight):
        for position in filter(node.has, codes[:2]):
            if node.dtype(position) not in (int8, uint8):
                node.unsupported(f"an input of {node.dtype(position)}")

    def cut() -> list[Known]:
        codes = node.array(weight.position).astype(np.float32)
        if node.has(weight.zero_point):
            codes -= _lined_up(node.array(weight.zero_point), weight.axis, codes.ndim)
        return _pieces(codes, summed[0], summed)

    terms = math.prod(node.shape(weight.position)[axis] for axis in summed)
    pieces = []
    if in_float32 and are_constant(node, *weight[:2]):
        pieces = [piece.tensor() for piece in kept(node, weight[:2], cut)]
    elif in_float32 and isinstance(terms, int) and terms * _STEPS <= _MOST_WEIGHT:
        pieces = [_centred(node, weight, float32)]
    pieces = pieces or [_centred(node, weight, float64)]
    steps, start, sums = _centred(node, x, pieces[0].dtype), 0, []
    for piece in pieces:
        end = start + piece.shape[summed[0]]
        part = slice(None) if len(pieces) == 1 else slice(start, end)
        sums.append(ops.cast(ops.round(product(steps, piece, part)), int32))
        start = end
    return functools.reduce(ops.add, sums)


def _matmul(node: Node, a: _Codes, b: _Codes, turns: tuple[bool, bool] = (False, False)) -> Tensor:
    """`turns` says which of the two are transposed."""
    shapes = node.shape(a.position), node.shape(b.position)
    inner = -1 if turns[1] or len(shapes[1]) == 1 else -2
    if () in shapes or surely_differ([shapes[0][-2 if turns[0] else -1]], [shapes[1][inner]]):
        raise ValueError(f"the shapes {shapes[0]} and {shapes[1]} cannot be multiplied")

    def product(x: Tensor, weight: Tensor, part: slice) -> Tensor:
        x = (x.mT if turns[0] else x)[..., part]
        return ops.linear(x, weight) if turns[1] else ops.matmul(x, weight)

    return _exact(node, a, b, (inner,), product)


def _convolution(node: Node, x: _Codes, weight: _Codes) -> Tensor:
    shape, groups = node.shape(weight.position), node.attr("group")
    _, stride, padding, dilation = sliding_window(node, shape[2:])
    if surely_differ([node.shape(0)[1]], [shape[1] * groups]):
        raise ValueError(f"input {node.shape(0)} does not suit {groups} groups of weight {shape}")
    # Winograd's method divides, and so rounds. It needs several taps along both of the last axes.
    may_round = len(shape) > 3 and all(size != 1 for size in (shape[1], *shape[-2:]))

    def product(x: Tensor, weight: Tensor, part: slice) -> Tensor:
        if part != slice(None):
            x = x.unflatten(1, (groups, shape[1]))[:, :, part].flatten(1, 2)
        if not may_round or x.ndim == 5:
            return convolve(False, x, weight, None, stride, padding, dilation, groups)
        # As a volume whose middle axis has one pixel and one tap.
        steps, gaps = ((down, 1, across) for down, across in (stride, dilation))
        sides = (padding[0], 0, *padding[1:3], 0, padding[3])
        y = ops.conv3d(x.unsqueeze(3), weight.unsqueeze(3), None, steps, sides, gaps, groups)
        return y.squeeze(3)

    summed = tuple(range(1, len(shape)))
    return _exact(node, x, weight, summed, product, not (may_round and len(shape) == 5))


def _requantized(node: Node, total: Tensor, scale: Tensor, position: int) -> Tensor:
    """`position` is that of the result's scale, which its zero point follows."""
    own_scale, zero_point = (_number(node, i) for i in (position, position + 1))
    steps = ops.cast(total, float32) * (scale / own_scale)
    return saturated(steps, zero_point, node.dtype(position + 1))


def _number(node: Node, position: int, axis: int | None = None, rank: int = 2) -> Tensor:
    return _lined_up(cast_to(node.tensor(position), float32), axis, rank)


@converter("MatMulInteger")
def matmul_integer(node: Node) -> Tensor:
    return _matmul(node, _Codes(0, 2, -2), _Codes(1, 3, -1))


@converter("ConvInteger")
def conv_integer(node: Node) -> Tensor:
    return _convolution(node, _Codes(0, 2), _Codes(1, 3, 0))


@converter("QLinearMatMul", fixed=(1, 4, 6))
def qlinear_matmul(node: Node) -> Tensor:
    total = _matmul(node, _Codes(0, 2, -2), _Codes(3, 5, -1))
    return _requantized(node, total, _number(node, 1, -2) * _number(node, 4, -1), 6)


@converter("QLinearConv", fixed=(1, 4, 6))
def qlinear_conv(node: Node) -> Tensor:
    total = _convolution(node, _Codes(0, 2), _Codes(3, 5, 0))
    if node.has(8):
        total = total + along(node.tensor(8), 1, total.ndim)
    return _requantized(node, total, _number(node, 1) * _number(node, 4, 1, total.ndim), 6)


@converter("com.microsoft.QGemm", fixed=(1, 4, 7))
def qgemm(node: Node) -> Tensor:
    turns = bool(node.attr("transA")), bool(node.attr("transB"))
    total = _matmul(node, _Codes(0, 2), _Codes(3, 5, 0 if turns[1] else 1), turns)
    if node.has(6):
        total = total + node.tensor(6)
    scale = node.attr("alpha", 1.0) * _number(node, 1) * _number(node, 4, -1)
    return _requantized(node, total, scale, 7) if node.has(7) else ops.cast(total, float32) * scale
