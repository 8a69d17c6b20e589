"""The losses over classes."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import cast_to
from proa.nn import functional as F
from proa.onnx._node import Node, converter
from proa.rules.dtypes import int64

_NO_CLASS = -(2**63)


@converter("NegativeLogLikelihoodLoss", fixed=(2,))
def negative_log_likelihood(node: Node) -> Tensor:
    return _loss(node, node.tensor(0))


@converter("SoftmaxCrossEntropyLoss", fixed=(2,))
def softmax_cross_entropy(node: Node) -> tuple[Tensor, Tensor]:
    logs = ops.log_softmax(node.tensor(0), 1)
    return _loss(node, logs), logs


def _loss(node: Node, logs: Tensor) -> Tensor:
    return F.nll_loss(
        logs,
        cast_to(node.tensor(1), int64),
        node.optional(2),
        ignore_index=node.attr("ignore_index", _NO_CLASS),
        reduction=node.attr("reduction"),
    )
