"""Matrix products and determinants."""

from __future__ import annotations

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.onnx._node import Node, converter
from proa.rules import dtypes


@converter("MatMul")
def matmul(node: Node) -> Tensor:
    return ops.matmul(*node.tensors())


@converter("Gemm")
def gemm(node: Node) -> Tensor:
    a, b, c = node.tensor(0), node.tensor(1), node.optional(2)
    if b.ndim != 2:
        raise ShapeError(f"B must be a matrix, but has shape {node.shape(1)}")
    a = ops.transpose(a, -2, -1) if node.attr("transA") and a.ndim > 1 else a
    result = _scaled(
        ops.linear(a, b) if node.attr("transB") else ops.matmul(a, b), node.attr("alpha")
    )
    if c is not None and node.attr("beta"):
        result = ops.add(result, _scaled(c, node.attr("beta")))
    return result.to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return ops.mul(x if x.dtype.is_floating_point else x.to(dtypes.float64), factor)


@converter("Einsum")
def einsum(node: Node) -> Tensor:
    return proa.einsum(node.attr("equation"), *node.tensors()).to(node.dtype(0))


@converter("Det")
def det(node: Node) -> Tensor:
    x = node.tensor(0)
    return proa.linalg.det(x.to(dtypes.compute_dtype(x.dtype))).to(x.dtype)
