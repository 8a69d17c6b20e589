"""Attention."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import rand
from proa.nn._arguments import check_fraction, surely
from proa.rules.dtypes import float32, float64

_OP = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + attn_mask) @ value`, without storing the scores.

    `query` is (..., L, E), `key` (..., S, E) and `value` (..., S, Ev). `attn_mask` broadcasts to
    (..., L, S); a bool one is true where a key is seen. A query that sees no key gives zeros.
    `scale` defaults to `1 / sqrt(E)`. With `enable_gqa`, neighbouring heads of `query`, along
    dimension -3, share a head of `key` and of `value`.
    """
    check_fraction(_OP, "dropout_p", dropout_p)
    least = 3 if enable_gqa else 2
    if min(query.ndim, key.ndim, value.ndim) < least:
        raise ShapeError(f"{_OP}: {_shapes(query, key, value)} must each have {least} dimensions")
    if scale is None:
        scale = _default_scale(query)
    if enable_gqa:
        return _grouped(query, key, value, attn_mask, dropout_p, is_causal, scale)
    return _attend(query, key, value, attn_mask, dropout_p, is_causal, scale)


def _shapes(query: Tensor, key: Tensor, value: Tensor) -> str:
    return f"query {tuple(query.shape)}, key {tuple(key.shape)} and value {tuple(value.shape)}"


def _default_scale(query: Tensor) -> float:
    depth = query.shape[-1]
    if not isinstance(depth, int):
        raise ShapeError(f"{_OP}: give scale, since the size {depth} of a query is not yet known")
    return 1 / math.sqrt(depth) if depth else 1.0


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    causal: bool,
    scale: float,
) -> Tensor:
    sizes = zip(query.shape[:-2], key.shape, value.shape, strict=False)
    if not query.ndim == key.ndim == value.ndim or not all(
        surely(q == k) and surely(q == v) for q, k, v in sizes
    ):
        query, key, value = _with_common_batch(query, key, value)
    if mask is not None:
        if mask.ndim < query.ndim:
            mask = mask.reshape((*[1] * (query.ndim - mask.ndim), *mask.shape))
        if mask.dtype is float32 and query.dtype is float64:
            mask = mask.to(float64)
    keep = None
    if dropout_p:
        keep = rand((*query.shape[:-1], key.shape[-2]), dtype=float32) >= dropout_p
    keep_scale = 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
    return ops.attention(query, key, value, mask, keep, bool(causal), scale, keep_scale)[0]


def _with_common_batch(*operands: Tensor) -> list[Tensor]:
    """Views whose leading dimensions are broadcast to one another."""
    rank = max(operand.ndim for operand in operands)
    batch = [1] * (rank - 2)
    for operand in operands:
        for d, size in enumerate(operand.shape[:-2], rank - operand.ndim):
            if surely(size != 1) and surely(batch[d] != 1) and surely(size != batch[d]):
                raise ShapeError(f"{_OP}: {_shapes(*operands)} do not broadcast")
            if surely(batch[d] == 1) or surely(size != 1):
                batch[d] = size
    return [operand.expand((*batch, *operand.shape[-2:])) for operand in operands]


def _grouped(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    causal: bool,
    scale: float,
) -> Tensor:
    """Splits the heads into (groups, heads of a group), along which keys and values broadcast."""
    heads = query.shape[-3]
    if any(x.shape[-3] == 0 or heads % x.shape[-3] != 0 for x in (key, value)):
        raise ShapeError(
            f"{_OP}: with enable_gqa, the heads of key and of value must divide those of query, "
            f"but there are {_shapes(query, key, value)}"
        )
    groups = math.lcm(key.shape[-3], value.shape[-3])
    split = (groups, heads // groups)
    if mask is not None and mask.ndim >= 3:
        mask = mask.unsqueeze(-3) if surely(mask.shape[-3] == 1) else mask.unflatten(-3, split)
    key, value = (_one_for_each_group(x, groups) for x in (key, value))
    grouped = _attend(query.unflatten(-3, split), key, value, mask, dropout_p, causal, scale)
    return grouped.flatten(-4, -3)


def _one_for_each_group(shared: Tensor, groups: int) -> Tensor:
    *batch, heads, rows, size = shared.shape
    repeated = shared.unsqueeze(-3).expand((*batch, heads, groups // heads, rows, size))
    return repeated.reshape((*batch, groups, 1, rows, size))
