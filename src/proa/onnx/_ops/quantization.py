"""Between floats and the integers that stand for them: `x = (q - zero_point) * scale`."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import iinfo
from proa.functions._arguments import cast_to, replaced, surely_differ, widened, wrap_dim
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import are_constant, kept
from proa.onnx._values import Array, Known, dtype_of
from proa.rules.dtypes import DType, compute_dtype, float32, float64, uint8

Elements = TypeVar("Elements", Tensor, Array)


def saturated(steps: Tensor, zero_point: Tensor | float, dtype: DType) -> Tensor:
    """Rounds a number of steps from the zero point, halves to even, to the nearest code."""
    zero_point = cast_to(zero_point, steps.dtype) if isinstance(zero_point, Tensor) else zero_point
    return ops.cast(
        (ops.round(steps) + zero_point).clamp(iinfo(dtype).min, iinfo(dtype).max), dtype
    )


@converter("QuantizeLinear", "com.microsoft.QuantizeLinear", fixed=(1,))
def quantize_linear(node: Node) -> Tensor:
    stated = dtype_of(node.attr("output_dtype")) if node.attr("output_dtype") else None
    dtype = node.dtype(2) if node.has(2) else stated or uint8
    if stated not in (None, dtype):
        raise ValueError(f"output_dtype is {stated}, but the zero point is {dtype}")
    precision = dtype_of(node.attr("precision")) if node.attr("precision") else node.dtype(1)
    precision = precision if precision.is_floating_point else float64
    steps = cast_to(node.tensor(0), precision) / _spread(node, cast_to(node.tensor(1), precision))
    return saturated(widened(steps), _spread(node, node.tensor(2)) if node.has(2) else 0, dtype)


@converter("DequantizeLinear", "com.microsoft.DequantizeLinear", fixed=(1,))
def dequantize_linear(node: Node) -> Tensor | Known:
    dtype = dtype_of(node.attr("output_dtype")) if node.attr("output_dtype") else node.dtype(1)
    wide = compute_dtype(dtype)
    if not are_constant(node, 0, 1, 2):
        given = [cast_to(node.tensor(i), wide) for i in range(3) if node.has(i)]
        return cast_to(_dequantized(node, *given), dtype)

    # A weight becomes a constant that a layer can pack. NumPy also reads int4 and float8.
    def weight() -> Known:
        given = [node.array(i).astype(wide.name) for i in range(3) if node.has(i)]
        return Known(np.asarray(_dequantized(node, *given)).astype(dtype.name, copy=False))

    return kept(node, (0, 1, 2), weight)


def _dequantized(node: Node, codes: Elements, scale: Elements, *zero_point: Elements) -> Elements:
    steps = codes - _spread(node, zero_point[0]) if zero_point else codes
    result: Elements = steps * _spread(node, scale)
    return result


def _spread(node: Node, numbers: Elements) -> Elements:
    """A scale or a zero point for the whole input, each index of an axis, or each block of it."""
    shape: tuple[int, ...] = node.shape(0)
    own, block = tuple(numbers.shape), node.attr("block_size", 0)
    if own in ((), (1,)):
        return numbers.reshape(())
    axis: int = wrap_dim(node.attr("axis", 1), len(shape)) if len(shape) > 1 else 0
    wanted = replaced(shape, axis, (shape[axis] + block - 1) // block) if block else (shape[axis],)
    if block < 0 or surely_differ(own, wanted):
        how = f"in blocks of {block} along" if block else "along"
        raise ValueError(f"{how} axis {axis} of {shape}, scale and zero point need shape {wanted}")
    if not block:
        return numbers.reshape([-1, *[1] * (len(shape) - 1 - axis)])
    places: Any = (ops.iota if isinstance(numbers, Tensor) else np.arange)(shape[axis]) // block
    index: Any = (*[slice(None)] * axis, places)
    repeated: Elements = numbers[index]
    return repeated


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> tuple[Tensor, Tensor, Tensor]:
    x = cast_to(node.tensor(0), float32)
    low, high = ops.clamp_min(ops.peak(-x), 0), ops.clamp_min(ops.peak(x), 0)
    scale = ops.where(high + low == 0, 1, (high + low) / 255)
    zero_point = saturated(low / scale, 0, uint8)
    return saturated(x / scale, zero_point, uint8), scale, zero_point
