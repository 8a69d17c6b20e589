"""Attention on the fused op. What needs the scores themselves goes through ONNX's function body."""

from __future__ import annotations

import functools
import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import cast_to, surely_equal
from proa.nn import functional as F
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_shape
from proa.onnx._values import Item, dtype_of
from proa.rules.dtypes import bool_, compute_dtype

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = range(3, 7)


@converter("Attention")
def attention(node: Node) -> tuple[Item, ...]:
    if not _is_fused(node):
        return node.expand()
    if node.has(_PAST_KEY) != node.has(_PAST_VALUE):
        raise ValueError("it needs both past_key and past_value, or neither")
    if node.has(_PAST_KEY) and node.has(_LENGTHS):
        raise ValueError("nonpad_kv_seqlen cannot go with past_key")
    query = _by_head(node, 0, "q_num_heads")
    key, value = (_by_head(node, position, "kv_num_heads") for position in (1, 2))
    if node.has(_PAST_KEY):
        key = ops.cat([node.tensor(_PAST_KEY), key], 2)
        value = ops.cat([node.tensor(_PAST_VALUE), value], 2)
    # The op's own causal mask starts at the first key.
    is_causal = bool(node.attr("is_causal"))
    is_shifted = node.has(_PAST_KEY) or node.has(_LENGTHS)
    mask = _given_mask(node, key.shape[2])
    if (seen := _seen(node, query.shape[2], key.shape[2], is_causal and is_shifted)) is not None:
        mask = seen if mask is None else ops.where(seen, mask, _hidden(mask))
    scale = node.attr("scale")
    y = F.scaled_dot_product_attention(
        query,
        key,
        value,
        mask,
        is_causal=is_causal and not is_shifted,
        scale=int(query.shape[3]) ** -0.5 if scale is None else scale,
        enable_gqa=not surely_equal(query.shape[1], key.shape[1]),
    )
    return y if len(node.shape(0)) == 4 else y.transpose(1, 2).flatten(2), key, value


def _is_fused(node: Node) -> bool:
    if node.attr("softcap") or node.wants(3) or node.dtype(0) is not node.dtype(2):
        return False
    precision = node.attr("softmax_precision")
    return not precision or compute_dtype(dtype_of(precision)) is compute_dtype(node.dtype(0))


def _by_head(node: Node, position: int, attribute: str) -> Tensor:
    """As (batch, heads, length, size)."""
    x, heads = node.tensor(position), node.attr(attribute, 0)
    if x.ndim not in (3, 4) or x.ndim != len(node.shape(0)):
        shapes = ", ".join(str(node.shape(i)) for i in range(3))
        raise ValueError(f"Q, K and V must all have 3 or all 4 dimensions, but are {shapes}")
    if x.ndim == 4:
        return x
    if heads < 1:
        raise ValueError(f"inputs of 3 dimensions need a positive {attribute}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(1, 2)


def _hidden(mask: Tensor) -> float:
    return False if mask.dtype is bool_ else -math.inf


def _given_mask(node: Node, keys: int) -> Tensor | None:
    if (mask := node.optional(_MASK)) is None:
        return None
    mask = mask if mask.dtype is bool_ else cast_to(mask, node.dtype(0))
    # From opset 24 on, a mask hides the keys that it is too short for.
    if node.opset < 24 or mask.ndim == 0 or surely_equal(mask.shape[-1], keys):
        return mask
    if isinstance(missing := keys - mask.shape[-1], int) and missing < 0:
        raise ValueError(f"attn_mask {tuple(mask.shape)} is longer than the {keys} keys")
    return F.pad(mask, (0, missing), value=_hidden(mask))


def _seen(node: Node, queries: int, keys: int, is_causal: bool) -> Tensor | None:
    """Which keys each query sees, going by their positions alone."""
    left, right = (node.attr(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(left, right) < -1:
        raise ValueError(f"a window's size must be at least -1, but they are {left} and {right}")
    if not (is_causal or node.has(_LENGTHS) or max(left, right) >= 0):
        return None
    places, own = ops.iota(keys), ops.iota(queries).unsqueeze(1)
    conditions = []
    if node.has(_LENGTHS):
        check_shape(node, _LENGTHS, "nonpad_kv_seqlen", node.shape(0)[:1])
        lengths = node.tensor(_LENGTHS)[:, None, None, None]
        own = own + ops.sub(lengths, queries)
        conditions.append(places < lengths)
    elif node.has(_PAST_KEY):
        own = ops.add(own, node.shape(_PAST_KEY)[2])
    if left >= 0:
        conditions.append(own - places <= left)
    if is_causal or right >= 0:
        conditions.append(places - own <= (0 if is_causal else right))
    return functools.reduce(ops.logical_and, conditions)
