"""Attention, as it is spelled with two products and a softmax."""

from __future__ import annotations

import math
from typing import NamedTuple

from proa import ir
from proa.ir import OpDesc, Shape, Value, ops
from proa.rules import dtypes
from proa.transforms._fitting import broadcast_to, padded, plainly_expands, reshaped
from proa.transforms._folding import rounded
from proa.transforms._inference._matching import Matcher, Pattern, both_orders
from proa.transforms._patterns import Selector, made_by

# Adding a score to a number this low leaves the number, so masks may add it in place of choosing
# it. That is not so for -1e4 or -1e9, in a row that is wholly masked.
_ABSORBING = -1e30
_MOST_MASKS = 4


class _Scores(NamedTuple):
    """`scale * product + mask`"""

    product: OpDesc
    scale: float
    mask: Value | None


def _scores(value: Value, match: Matcher, masks: int = _MOST_MASKS) -> _Scores | None:
    if not match.is_read_once(value):
        return None
    inner, scale = match.unscaled(value)
    if product := match.sole(inner, "matmul"):
        return _Scores(product, scale, None)
    if not masks:
        return None
    for scores, added in both_orders(made_by(value, "add")):
        if added.dtype is value.dtype and (found := _masked(scores, added, value, match, masks)):
            return found._replace(mask=ops.add(found.mask, added) if found.mask else added)
    if choice := made_by(value, "where"):
        condition, *sides = choice.operands
        for order in (1, -1):
            scores, filler = sides[::order]
            fill = match.number(filler)
            if fill is None or fill > _ABSORBING or value.dtype.itemsize < 4:
                continue
            if rounded(fill, value.dtype) and (
                found := _masked(scores, condition, value, match, masks)
            ):
                seen = found.mask or ops.full((), 0, value.dtype)
                pair = [seen, ops.full((), fill, value.dtype)][::order]
                return found._replace(mask=ops.where(condition, *pair))
    return None


def _masked(
    scores: Value, mask: Value, result: Value, match: Matcher, masks: int
) -> _Scores | None:
    fits = scores.type == result.type and not mask.weak
    return _scores(scores, match, masks - 1) if fits else None


def _softmax_behind(weights: Value, match: Matcher) -> OpDesc | None:
    """Also through `where(isnan(p), 0, p)`: `attention` zeroes a wholly masked row too."""
    if choice := match.sole(weights, "where"):
        condition, zero, weights = choice.operands
        test = match.sole(condition, "isnan")
        is_guard = test and test.inputs[0] is weights and match.number(zero) == 0
        return made_by(weights, "softmax") if is_guard else None
    return match.sole(weights, "softmax")


def _batched(matrices: Value, batch: Shape) -> Value:
    return broadcast_to(matrices, ir.TensorType(batch + matrices.shape[-2:], matrices.dtype))


def _attention(op: OpDesc, match: Matcher) -> Value | None:
    (weights, value), (out,) = op.operands, op.outputs
    softmax = _softmax_behind(weights, match)
    if softmax is None or softmax.descriptor.dim != weights.ndim - 1:
        return None
    scores = _scores(softmax.operands[0], match)
    if scores is None or (scores.mask and softmax.descriptor.beta != 1):
        return None
    (query, query_scale), (columns, key_scale) = map(match.unscaled, scores.product.operands)
    scale = scores.scale * query_scale * key_scale * softmax.descriptor.beta
    batch = out.shape[:-2]
    for x in (query, columns, value):
        if x.ndim < 2 or x.dtype is not out.dtype or not plainly_expands(x.shape[:-2], batch):
            return None
    # Constants are better off packed, and a half's product overflows where the kernel's does not.
    if match.is_constant(columns) or match.is_constant(value) or out.dtype is dtypes.float16:
        return None
    if not 0 < abs(scale) < math.inf or columns.shape[-1] != value.shape[-2]:
        return None
    mask = scores.mask and reshaped(scores.mask, padded(scores.mask.shape, out.ndim))
    query, key, value = (_batched(x, batch) for x in (query, ops.transpose(columns, -1, -2), value))
    return ops.attention(query, key, value, mask, None, False, scale, 1.0)[0]


PATTERNS: list[tuple[Selector, Pattern]] = [("matmul", _attention)]
