"""Losses over classes."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions._arguments import surely_differ
from proa.nn._arguments import check_fraction, reduced, reduction_of, surely
from proa.rules.dtypes import compute_dtype, int64, uint8


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probabilities of the target classes.

    `input` is (classes,) or (batch, classes, ...), and `target` has that shape without the
    classes. The mean is weighted by each target's `weight`, and leaves out `ignore_index`.
    """
    reduction = reduction_of("nll_loss", size_average, reduce, reduction)
    _check_scores("nll_loss", input, weight)
    return _class_loss("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of the logits in `input`.

    A floating-point `target` of the input's shape holds each class's probability.
    `label_smoothing` is the share of the target that is spread evenly over all classes.
    """
    op = "cross_entropy"
    reduction = reduction_of(op, size_average, reduce, reduction)
    check_fraction(op, "label_smoothing", label_smoothing)
    _check_scores(op, input, weight)
    dim = _class_dim(input)
    if not target.dtype.is_floating_point and not label_smoothing and _has_many_classes(input):
        return _class_loss(op, input, target, weight, ignore_index, reduction, 0.0, are_logits=True)
    logs = ops.log_softmax(input, dim)
    if not target.dtype.is_floating_point:
        return _class_loss(op, logs, target, weight, ignore_index, reduction, label_smoothing)
    if surely_differ(input.shape, target.shape):
        raise ShapeError(
            f"{op}: a {target.dtype} target holds probabilities, so it must have the input's shape "
            f"{tuple(input.shape)}, but has {tuple(target.shape)}; class indices must be int64"
        )
    if ignore_index >= 0:
        raise ValueError(f"{op}: ignore_index {ignore_index} cannot apply to probabilities")
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[dim]
    return reduced(-(_weighted(logs, weight) * target).sum(dim), reduction)


def _class_dim(scores: Tensor) -> int:
    return 0 if scores.ndim == 1 else 1


def _has_many_classes(scores: Tensor) -> bool:
    """Too many to be worth storing every logarithm, or for compiled row tiles to pick from."""
    return scores.ndim <= 2 and surely(scores.shape[-1] > 128)


def _check_scores(op: str, scores: Tensor, weight: Tensor | None) -> None:
    if scores.ndim == 0:
        raise ShapeError(f"{op}: input must have a dimension of classes, but is 0-d")
    if not scores.dtype.is_floating_point:
        raise DTypeError(f"{op}: input must be floating-point, but is {scores.dtype}")
    classes = scores.shape[_class_dim(scores)]
    if weight is not None and surely_differ(weight.shape, (classes,)):
        raise ShapeError(
            f"{op}: weight has shape {tuple(weight.shape)}, "
            f"but input {tuple(scores.shape)} has {classes} classes"
        )


def _weighted(scores: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return scores
    return scores * weight.to(scores.dtype).reshape((-1, *[1] * (scores.ndim - 2)))


def _class_loss(
    op: str,
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    are_logits: bool = False,
) -> Tensor:
    dim = _class_dim(logs)
    classes = logs.shape[dim]
    if target.dtype not in (int64, uint8):
        raise DTypeError(f"{op}: class indices must be int64 or uint8, but are {target.dtype}")
    expected = (*logs.shape[:dim], *logs.shape[dim + 1 :])
    if dim == 0 and target.shape == (1,):
        target = target.reshape(())
    if surely_differ(target.shape, expected):
        raise ShapeError(
            f"{op}: input {tuple(logs.shape)} needs a target of shape {expected}, "
            f"but it has {tuple(target.shape)}"
        )
    if target.dtype is not int64:
        target = target.to(int64)
    counted = target != ignore_index
    # gather accepts fewer indices than rows; expand makes symbolic sizes agree when it runs.
    index = ops.where(counted, target, 0).expand(expected).unsqueeze(dim)
    try:
        picked = ops.log_softmax_at(logs, index) if are_logits else ops.gather(logs, dim, index)
    except IndexError as error:
        raise IndexError(
            f"{op}: a target must be a class from 0 to {classes - 1}, "
            f"or ignore_index {ignore_index} ({error})"
        ) from None
    losses, shares = -picked.reshape(expected), counted
    if weight is not None:
        shares = ops.gather(weight.to(logs.dtype), 0, index.reshape(-1)).reshape(expected)
        shares = ops.where(counted, shares, 0)
        losses = losses * shares
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _weighted(logs, weight).mean(dim)
    losses = ops.where(counted, losses, 0)
    if reduction != "mean":
        return reduced(losses, reduction)
    # Both totals may be beyond the range of a 16-bit float.
    if (wide := compute_dtype(logs.dtype)) is not logs.dtype:
        return (losses.sum(dtype=wide) / shares.sum(dtype=wide)).to(logs.dtype)
    return ops.sum(losses) / ops.sum(shares)
