"""The normalisations. Some have function bodies, but those lose a variance beside a large mean."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import cast_to, surely_equal, widened, wrap_dim, wrap_dims
from proa.nn import functional as F
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_shape
from proa.onnx._values import dtype_of
from proa.rules.dtypes import compute_dtype


@converter("BatchNormalization", buffers=(3, 4))
def batch_normalization(node: Node) -> tuple[Tensor, ...]:
    x, shape, eps = node.tensor(0), node.shape(0), node.attr("epsilon")
    weight, bias, mean, variance = (
        cast_to(node.tensor(position), compute_dtype(x.dtype)) for position in range(1, 5)
    )
    if x.ndim == 1 or not node.attr("spatial", 1):  # each element of an example is a channel
        x = x.reshape(shape[0], math.prod(shape[1:]))
        weight, bias, mean, variance = (v.flatten() for v in (weight, bias, mean, variance))
    is_training = node.attr("training_mode", node.wants(1)) and node.frame.session.may_train
    if is_training:
        y = F.batch_norm(x, None, None, weight, bias, True, eps=eps)
    else:
        y = F.batch_norm(x, mean, variance, weight, bias, eps=eps)
    y = y if y.ndim == len(shape) else y.reshape(shape)
    if not is_training:
        return y, *(ops.clone(node.tensor(3 + i % 2)) for i in range(node.output_count - 1))
    axes, kept = (0, *range(2, x.ndim)), node.attr("momentum")
    own_mean, own_variance = widened(x).mean(axes), widened(x).var(axes, correction=0)
    moved = (mean * kept + own_mean * (1 - kept), variance * kept + own_variance * (1 - kept))
    statistics = [
        cast_to(v, node.dtype(3)).reshape(node.shape(3)) for v in (*moved, own_mean, own_variance)
    ]
    node.update_buffer(3, statistics[0])
    node.update_buffer(4, statistics[1])
    return y, *statistics


@converter("InstanceNormalization")
def instance_normalization(node: Node) -> Tensor:
    x, weight, bias = node.tensors()
    return ops.group_norm(x, weight.shape.numel(), weight, bias, node.attr("epsilon"))


@converter("GroupNormalization")
def group_normalization(node: Node) -> Tensor:
    (x, weight, bias), groups = node.tensors(), node.attr("num_groups")
    if node.opset < 21 and x.ndim > 1:  # these had a number for each group
        for position in (1, 2):
            check_shape(node, position, "scale and bias each", (groups,))
        weight, bias = (
            v.unsqueeze(1).expand(groups, x.shape[1] // groups).flatten() for v in (weight, bias)
        )
    return ops.group_norm(x, groups, weight, bias, node.attr("epsilon"))


@converter("LayerNormalization")
def layer_normalization(node: Node) -> tuple[Tensor, ...]:
    x, weight, bias, eps = node.tensor(0), node.tensor(1), node.optional(2), node.attr("epsilon")
    first = wrap_dim(node.attr("axis"), x.ndim)
    shape = x.shape[first:]
    if _fits(weight, x, first) and (bias is None or _fits(bias, x, first)):
        y = ops.layer_norm(x, shape, weight, bias, eps)
    else:
        y = ops.layer_norm(x, shape, None, None, eps) * weight
        y = y if bias is None else y + bias
    if not (node.wants(1) or node.wants(2)):
        return (y,)
    axes, wide, stash = tuple(range(first, x.ndim)), widened(x), dtype_of(node.attr("stash_type"))
    inverse_deviation = ops.rsqrt(wide.var(axes, correction=0, keepdim=True) + eps)
    return y, cast_to(ops.mean(wide, axes, True), stash), cast_to(inverse_deviation, stash)


@converter("RMSNormalization")
def rms_normalization(node: Node) -> Tensor:
    (x, weight), eps = node.tensors(), node.attr("epsilon")
    first = wrap_dim(node.attr("axis"), x.ndim)
    if _fits(weight, x, first):
        return ops.rms_norm(x, x.shape[first:], weight, eps)
    return cast_to(ops.rms_norm(x, x.shape[first:], None, eps), weight.dtype) * weight


def _fits(parameter: Tensor, x: Tensor, first: int) -> bool:
    """Whether a fused op takes it: ONNX lets it broadcast as well."""
    return parameter.dtype is x.dtype and surely_equal(parameter.shape, x.shape[first:])


@converter("LpNormalization")
def lp_normalization(node: Node) -> Tensor:
    x, axis, p = widened(node.tensor(0)), (node.attr("axis"),), node.attr("p")
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, but is {p}")
    # Dividing by the largest element first keeps the squares in range.
    largest = ops.peak(ops.abs(x), axis, True)
    x = x / ops.where((largest == 0) | ops.isinf(largest), 1, largest)
    total = ops.sum(ops.abs(x) if p == 1 else ops.square(x), axis, True)
    total = ops.where(largest == 0, 1, total)
    return cast_to(x / (total if p == 1 else ops.sqrt(total)), node.dtype(0))


@converter("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Tensor:
    x = widened(node.tensor(0))
    axes = wrap_dims(node.attr("axes"), x.ndim)
    centred = x - ops.mean(x, axes, True)
    deviation = ops.sqrt(ops.mean(ops.square(centred), axes, True))
    return cast_to(centred / (deviation + node.attr("epsilon", 1e-9)), node.dtype(0))


@converter("LRN")
def local_response_normalization(node: Node) -> Tensor:
    x, size = widened(node.tensor(0)), node.attr("size")
    if x.ndim < 2:
        raise ValueError(f"input {tuple(x.shape)} needs a batch and channels")
    squares = ops.square(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))
    # An even window leans the other way than PyTorch's.
    means = ops.avg_pool(squares, (size, 1), (1, 1), ((size - 1) // 2, 0, size // 2, 0), (1, 1))
    divisor = (means.reshape(x.shape) * node.attr("alpha") + node.attr("bias")) ** node.attr("beta")
    return cast_to(x / divisor, node.dtype(0))
