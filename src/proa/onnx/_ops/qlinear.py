"""The ops that ONNX Runtime's quantizer puts between integer layers, each done in float32.

A quantised input is three inputs in a row: its codes, its scale and its zero point.
"""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import wrap_dim
from proa.onnx._node import Node, converter
from proa.onnx._ops.pools import averaged, with_image_axes
from proa.onnx._ops.quantization import saturated
from proa.rules.dtypes import DType, float32

_MOST_JOINED = 256  # inputs of a concatenation whose scales a Module knows to leave alone


def _read(node: Node, position: int) -> Tensor:
    steps = ops.cast(node.tensor(position), float32)
    if node.has(position + 2):
        steps = steps - ops.cast(node.tensor(position + 2), float32).reshape(())
    return steps * node.tensor(position + 1).reshape(())


def _written(node: Node, y: Tensor, position: int, dtype: DType | None = None) -> Tensor:
    """By the scale at `position`, and the zero point after it."""
    zero_point = node.tensor(position + 1).reshape(()) if node.has(position + 1) else 0
    return saturated(y / node.tensor(position).reshape(()), zero_point, dtype or node.dtype(0))


@converter("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", fixed=(1, 4, 6))
def arithmetic(node: Node) -> Tensor:
    combine = ops.add if node.op_type == "QLinearAdd" else ops.mul
    return _written(node, combine(_read(node, 0), _read(node, 3)), 6)


@converter("com.microsoft.QLinearSigmoid", fixed=(1, 3))
def sigmoid(node: Node) -> Tensor:
    return _written(node, ops.sigmoid(_read(node, 0)), 3)


@converter("com.microsoft.QLinearLeakyRelu", fixed=(1, 3))
def leaky_relu(node: Node) -> Tensor:
    return _written(node, ops.leaky_relu(_read(node, 0), node.attr("alpha", 0.01)), 3)


@converter("com.microsoft.QLinearSoftmax", fixed=(1, 3))
def softmax(node: Node) -> Tensor:
    x = _read(node, 0)
    axis = wrap_dim(node.attr("axis", -1), x.ndim)
    if node.attr("opset", 13) >= 13:
        return _written(node, ops.softmax(x, axis), 3)
    rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return _written(node, ops.softmax(rows, axis).reshape(x.shape), 3)


@converter(
    "com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool", fixed=(1, 3)
)
def average_pool(node: Node) -> Tensor:
    if node.attr("channels_last"):
        node.unsupported("channels_last")
    x = _read(node, 0)
    if node.op_type == "QLinearGlobalAveragePool":
        return _written(node, ops.mean(*with_image_axes(x), True), 3)
    return _written(node, averaged(node, x), 3)


@converter("com.microsoft.QLinearConcat", fixed=(0, *range(3, 3 * _MOST_JOINED, 3)))
def concat(node: Node) -> Tensor:
    parts = [_read(node, position) for position in range(2, len(node.inputs), 3)]
    return _written(node, ops.cat(parts, node.attr("axis")), 0, node.dtype(2))


@converter("com.microsoft.QLinearWhere", fixed=(2, 5, 7))
def where(node: Node) -> Tensor:
    return _written(
        node, ops.where(node.tensor(0), _read(node, 1), _read(node, 4)), 7, node.dtype(1)
    )
