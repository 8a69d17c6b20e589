"""Attention, against its definition: PyTorch's own has no second derivative."""

from dataclasses import replace

import torch

from proa import DTypeError, ShapeError
from tests.ops.table import INF, Bad, Given, Row, T, positive, slopes_samples

BOOL = torch.bool


def scores_of(query, key, mask, causal, scale):
    if not query.is_floating_point():
        raise TypeError("not a float")
    scores = query.double() @ key.double().mT * scale
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -INF)
    return scores.where(torch.ones_like(scores, dtype=BOOL).tril(), -INF) if causal else scores


def dropped(weights, keep, keep_scale):
    return weights if keep is None else weights * keep * keep_scale


def attention(query, key, value, mask, keep, causal, scale, keep_scale):
    scores = scores_of(query, key, mask, causal, scale)
    highest = torch.nn.functional.pad(scores.detach(), (0, 1), value=-INF).amax(-1)
    is_blind = highest == -INF
    weights = scores.masked_fill(is_blind[..., None], 0).softmax(-1) * ~is_blind[..., None]
    shift = highest.masked_fill(is_blind, 0)
    total = (scores - shift[..., None]).exp().sum(-1) + is_blind
    output = dropped(weights, keep, keep_scale) @ value.double()
    wide = torch.promote_types(query.dtype, torch.float32)
    return output.to(query.dtype), shift.to(wide), total.to(wide)


def attention_grad(grad, grad_total, query, key, value, mask, keep, causal, scale, *rest):
    """Here `output`, `shift` and `total` are free to be other than the forward op's."""
    keep_scale, output, shift, total, *wanted = rest
    scores = scores_of(query, key, mask, causal, scale)
    if total.dtype != torch.promote_types(query.dtype, torch.float32):
        raise TypeError("the statistics are not in the dtype of the arithmetic")
    weights = (scores - shift.detach()[..., None]).exp() / total[..., None]
    level = (grad * output).sum(-1) - grad_total * total
    slopes = weights * (dropped(grad @ value.mT, keep, keep_scale) - level[..., None])
    found = (
        slopes @ key.double() * scale,
        slopes.mT @ query.double() * scale,
        dropped(weights, keep, keep_scale).mT @ grad.double(),
        None if mask is None else slopes.sum_to_size(mask.shape),
    )
    pairs = zip(found, wanted, strict=True)
    return tuple(x.to(query.dtype) if asked else query.new_zeros(0) for x, asked in pairs)


SAMPLES = [
    (T(2, 3, 4), T(2, 5, 4), T(2, 5, 3), T(1, 3, 5), None, False, 0.5, 1.0),
    (T(9, 2), T(4, 2), T(4, 3), T(9, 4, dtype=BOOL), None, True, 0.7, 1.0),
    (T(2, 1, 3), T(2, 4, 3), T(2, 4, 2), T(2, 1, 1), T(2, 1, 4, dtype=BOOL), False, -1.0, 2.0),
    (T(2, 3), T(5, 3), T(5, 1), None, None, True, 1.0, 1.0),
    (T(2, 3), T(0, 3), T(0, 2), None, None, False, 1.0, 1.0),
    (T(0, 3), T(2, 3), T(2, 2), None, None, False, 1.0, 1.0),
    (T(2, 0), T(3, 0), T(3, 2), None, None, False, 1.0, 1.0),
]
HIDING = Given([[-INF, -INF, -INF], [0.0, -INF, 1.0]])


def with_results(query, key, value, *rest):
    output, rows = T(*query.shape[:-1], value.shape[-1]), query.shape[:-1]
    statistics = T(*rows, domain=positive), T(*rows, domain=positive)
    return output, T(*rows), query, key, value, *rest, output, *statistics


ROWS = [
    Row(
        "attention",
        attention,
        SAMPLES,
        [(T(2, 2), T(3, 2), T(3, 2), HIDING, None, False, 1.0, 1.0)],
        [
            Bad((T(2), T(2), T(2)), ShapeError, "must be matrices"),
            Bad((T(2, 3), T(2, 2), T(2, 2)), ShapeError, "must have the same last dimension"),
            Bad((T(2, 3), T(2, 3), T(3, 3)), ShapeError, "may differ only in the last"),
            Bad((T(2, 3), T(2, 3), T(2, 3, dtype=torch.float32)), DTypeError, "one dtype"),
            Bad((*[T(2, 3)] * 3, T(2, 3)), ShapeError, r"mask \(2, 3\) does not broadcast"),
            Bad((*[T(2, 3)] * 3, T(2, 2, dtype=torch.int64)), DTypeError, "mask must be bool or"),
            Bad((*[T(2, 3)] * 3, None, T(2, 2)), DTypeError, "keep must be bool"),
        ],
    ),
    Row(
        "attention_grad",
        attention_grad,
        [
            (*sample[:-1], sample[-1] and sample[5].dtype is None)
            for sample in slopes_samples([with_results(*x) for x in SAMPLES], (2, 3, 4, 5))
        ],
        differences=False,  # `shift` has no gradient
    ),
]
ROWS = [replace(row, costly=True) for row in ROWS]
