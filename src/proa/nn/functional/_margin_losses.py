"""Losses that ask for a margin between scores or distances, and those for several labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import index_select
from proa.functions._arguments import surely_differ
from proa.functions._calls import library_function
from proa.nn._arguments import reduced, reduction_of
from proa.nn.functional._distances import pairwise_distance
from proa.rules.dtypes import int64


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` falls short of leading by `margin`, or of trailing where `target` is -1."""
    reduction = reduction_of("margin_ranking_loss", size_average, reduce, reduction)
    if not input1.ndim == input2.ndim == target.ndim:
        raise ShapeError(
            f"margin_ranking_loss: inputs {tuple(input1.shape)} and {tuple(input2.shape)} "
            f"and target {tuple(target.shape)} must have equally many dimensions"
        )
    return reduced(ops.clamp_min(margin - target * (input1 - input2), 0), reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance in `input` where `target` is 1, and its shortfall from `margin` where -1."""
    reduction = reduction_of("hinge_embedding_loss", size_average, reduce, reduction)
    apart = ops.where(target != 1, ops.clamp_min(margin - input, 0), 0)
    return reduced(apart + ops.where(target != -1, input, 0), reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One minus the cosine where `target` is 1, and the cosine's excess over `margin` where -1."""
    reduction = reduction_of("cosine_embedding_loss", size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ShapeError(
            f"cosine_embedding_loss: inputs {tuple(input1.shape)} and {tuple(input2.shape)} must "
            f"be ([batch,] features), and target {tuple(target.shape)} ([batch])"
        )
    first, second = (ops.square(input).sum(-1) + 1e-12 for input in (input1, input2))
    cosine = (input1 * input2).sum(-1) / ops.sqrt(first * second)
    apart = ops.where(target == -1, ops.clamp_min(cosine - margin, 0), 0)
    return reduced(ops.where(target == 1, 1 - cosine, apart), reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the distance in the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda first, second: pairwise_distance(first, second, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_of("triplet_margin_loss", size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far `negative` falls short of lying `margin` further from `anchor` than `positive` does.

    With `swap`, its distance from `positive` counts where that is the smaller.
    """
    op = "triplet_margin_loss"
    reduction = reduction_of(op, None, None, reduction)
    if margin <= 0:
        raise ValueError(f"{op}: margin must be positive, but is {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise ShapeError(
            f"{op}: anchor {tuple(anchor.shape)}, positive {tuple(positive.shape)} "
            f"and negative {tuple(negative.shape)} must have equally many dimensions"
        )
    distance = pairwise_distance if distance_function is None else distance_function
    far = distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return reduced(ops.clamp_min(margin + distance(anchor, positive) - far, 0), reduction)


@library_function
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the classes of the `p`-th power of the target class's shortfall in margin."""
    reduction = reduction_of("multi_margin_loss", size_average, reduce, reduction)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, but is {p}")
    _check_scores(input, target, input.shape[:-1] if input.ndim > 1 else (1,) * target.ndim)
    index = target.reshape(*input.shape[:-1], 1)
    shortfalls = ops.relu(margin - ops.gather(input, -1, index) + input) ** p
    losses = ops.where(ops.iota(input.shape[-1]) == index, 0, shortfalls).mean(-1)
    if weight is not None:
        shares = index_select(weight.reshape(input.shape[-1]), 0, index.flatten())
        losses = losses * shares.reshape(losses.shape)
    return reduced(losses.reshape(target.shape), reduction)


@library_function
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of each target class against each other class, over the number of classes.

    A row of `target` lists its classes, and ends at its first -1.
    """
    reduction = reduction_of("multilabel_margin_loss", size_average, reduce, reduction)
    _check_scores(input, target, input.shape)
    listed = (target == -1).cumsum(-1) == 0
    index = ops.where(listed, target, 0)
    counts = ops.scatter_add(ops.full(input.shape, 0, int64), -1, index, ops.cast(listed, int64))
    shortfalls = ops.relu(1 - ops.gather(input, -1, index).unsqueeze(-1) + input.unsqueeze(-2))
    counted = listed.unsqueeze(-1) & (counts == 0).unsqueeze(-2)
    return reduced(ops.where(counted, shortfalls, 0).sum(-2).mean(-1), reduction)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the classes of `binary_cross_entropy_with_logits`."""
    reduction = reduction_of("multilabel_soft_margin_loss", size_average, reduce, reduction)
    losses = (target - 1) * ops.log_sigmoid(-input) - target * ops.log_sigmoid(input)
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction)


def _check_scores(input: Tensor, target: Tensor, expected: Sequence[int]) -> None:
    if input.ndim not in (1, 2) or surely_differ(target.shape, expected):
        raise ShapeError(
            f"input {tuple(input.shape)} must be ([batch,] classes), "
            f"and target {tuple(target.shape)} must be {tuple(expected)}"
        )
