"""Multi-head attention (Vaswani et al., 2017), from its projections' weights."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions import cat
from proa.functions._arguments import surely_differ
from proa.functions._calls import library_function
from proa.nn.functional._attention import scaled_dot_product_attention
from proa.nn.functional._dropout import dropout
from proa.nn.functional._padding import pad
from proa.rules.dtypes import DType, bool_

_Three = tuple[Tensor, Tensor, Tensor]


@library_function
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes: the output, and the weights if they are needed."""
    _check_inputs(query, key, value, embed_dim_to_check, num_heads, batch_first)
    if is_causal and attn_mask is None:
        raise ValueError("is_causal says that attn_mask is causal, but there is no attn_mask")
    if (bias_k is None) != (bias_v is None):
        raise ValueError("bias_k and bias_v must be given together")
    separate = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else None
    projected = _projected((query, key, value), in_proj_weight, separate, in_proj_bias)
    q, k, v = (_as_heads(x, num_heads, batch_first) for x in projected)
    k = k if static_k is None else static_k.unflatten(0, k.shape[:2])
    v = v if static_v is None else static_v.unflatten(0, v.shape[:2])
    masks = _masks(attn_mask, key_padding_mask, (*q.shape[:3], k.shape[2]), query.ndim == 3)
    extra = (bias_k is not None) + bool(add_zero_attn)
    is_causal = is_causal and key_padding_mask is None and not need_weights and not extra
    mask = None if is_causal else _combined(masks, extra, q.dtype)
    k, v = _extended(k, bias_k, add_zero_attn), _extended(v, bias_v, add_zero_attn)
    dropout_p = dropout_p if training else 0.0
    weights = None
    if need_weights:
        weights = dropout(_weights(q, k, mask), dropout_p)
        heads = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        heads = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    joined = heads.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3)).reshape(query.shape)
    if weights is not None and query.ndim == 2:
        weights = weights[0]
    return ops.linear(joined, out_proj_weight, out_proj_bias), weights


def _check_inputs(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, batch_first: bool
) -> None:
    batch = slice(0, query.ndim - 2) if batch_first else slice(1, -1)
    if (
        query.ndim not in (2, 3)
        or key.ndim != query.ndim
        or surely_differ(key.shape[:-1], value.shape[:-1])
        or surely_differ(key.shape[batch], query.shape[batch])
    ):
        raise ShapeError(
            f"query {tuple(query.shape)}, key {tuple(key.shape)} and value {tuple(value.shape)} "
            "must have one batch size or none, and there must be a value for each key"
        )
    if surely_differ(query.shape[-1:], (width,)) or width % heads:
        raise ShapeError(f"query {tuple(query.shape)} must end in {width}, for {heads} equal heads")


def _projected(
    inputs: _Three,
    packed: Tensor | None,
    separate: tuple[Tensor | None, ...] | None,
    bias: Tensor | None,
) -> list[Tensor]:
    # Three products, even of one input: the gradient of a split one would be copied thrice.
    weights = separate or ((None,) * 3 if packed is None else packed.chunk(3))
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    projected = []
    for input, weight, shift in zip(inputs, weights, biases, strict=True):
        if weight is None:
            raise ValueError("needs in_proj_weight, or use_separate_proj_weight and three weights")
        projected.append(ops.linear(input, weight, shift))
    return projected


def _as_heads(input: Tensor, heads: int, batch_first: bool) -> Tensor:
    """A view of (batch, heads, length, head size)."""
    split = input.reshape(*input.shape[:-1], heads, input.shape[-1] // heads)
    if input.ndim == 2:
        return split.transpose(0, 1).unsqueeze(0)
    return split.permute((0, 2, 1, 3) if batch_first else (1, 2, 0, 3))


def _extended(input: Tensor, learnt: Tensor | None, zero: bool) -> Tensor:
    if learnt is not None:
        batch, heads, _, size = input.shape
        input = cat([input, learnt.reshape(heads, 1, size).expand(batch, heads, 1, size)], 2)
    return pad(input, (0, 0, 0, 1)) if zero else input


def _masks(
    attn_mask: Tensor | None, padding: Tensor | None, scores: tuple[int, ...], batched: bool
) -> list[Tensor]:
    """Those that are given, in shapes that broadcast to that of the scores."""
    batch, heads, queries, keys = scores
    masks = []
    if attn_mask is not None:
        shared = attn_mask.ndim == 2
        _check_mask("attn_mask", attn_mask, (batch * heads, queries, keys)[shared:])
        masks.append(attn_mask if shared else attn_mask.reshape(scores))
    if padding is not None:
        _check_mask("key_padding_mask", padding, (batch, keys) if batched else (keys,))
        masks.append(padding.reshape(batch, 1, 1, keys))
    return masks


def _check_mask(name: str, mask: Tensor, shape: tuple[int, ...]) -> None:
    if mask.dtype is not bool_ and not mask.dtype.is_floating_point:
        raise DTypeError(f"{name} must be bool or floating point, but is {mask.dtype}")
    if surely_differ(mask.shape, shape):
        raise ShapeError(f"{name} must have shape {shape}, but has {tuple(mask.shape)}")


def _combined(masks: list[Tensor], extra_keys: int, dtype: DType) -> Tensor | None:
    """What is added to the scores. A boolean mask is true where attention is forbidden."""
    total = None
    for mask in masks:
        if mask.dtype is bool_:
            mask = ops.where(mask, -math.inf, ops.full((), 0, dtype))
        total = mask.to(dtype) if total is None else total + mask.to(dtype)
    return pad(total, (0, extra_keys)) if total is not None and extra_keys else total


def _weights(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(2, 3)
    if mask is None:
        return ops.softmax(scores, -1)
    # A query that may see no key gets weights of 0, not NaN.
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return ops.where(blind, 0, ops.softmax(scores + ops.where(blind, 0, mask), -1))
