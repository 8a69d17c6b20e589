"""Losses that compare each element with its target.

`reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its old names.
"""

from __future__ import annotations

import math
import warnings

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import check_float, surely_differ
from proa.functions._calls import library_function
from proa.nn._arguments import reduced, reduction_of


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences. With `weight`, the mean is a weighted one."""
    reduction = reduction_of("mse_loss", size_average, reduce, reduction)
    losses = ops.square(_difference("mse_loss", input, target))
    return _averaged("mse_loss", losses, weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences. With `weight`, the mean is a weighted one."""
    reduction = reduction_of("l1_loss", size_average, reduce, reduction)
    return _averaged("l1_loss", ops.abs(_difference("l1_loss", input, target)), weight, reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`l1_loss`, with its corner rounded off by a parabola within `beta` of it."""
    reduction = reduction_of("smooth_l1_loss", size_average, reduce, reduction)
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    difference = _difference("smooth_l1_loss", input, target)
    return reduced(_huber(difference, beta) / beta if beta else ops.abs(difference), reduction)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there on."""
    reduction = reduction_of("huber_loss", None, None, reduction)
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, but is {delta}")
    losses = _huber(_difference("huber_loss", input, target), delta)
    return reduced(_weighted("huber_loss", losses, weight), reduction)


@library_function
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of the probabilities in `input`. No logarithm goes below -100."""
    op = "binary_cross_entropy"
    reduction = reduction_of(op, size_average, reduce, reduction)
    _check_same_shape(op, input, target)
    input, target = _probabilities("input", input), _probabilities("target", target)
    check_float(f"{op}: input", input.dtype)
    losses = ops.log_loss(input, target.to(input.dtype))
    return reduced(_weighted(op, losses, weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`. `pos_weight` scales the term of a target of 1."""
    op = "binary_cross_entropy_with_logits"
    reduction = reduction_of(op, size_average, reduce, reduction)
    _check_same_shape(op, input, target)
    positive = _weighted(op, target, pos_weight) * ops.log_sigmoid(input)
    losses = (target - 1) * ops.log_sigmoid(-input) - positive
    return reduced(_weighted(op, losses, weight), reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    reduction = reduction_of("soft_margin_loss", size_average, reduce, reduction)
    return reduced(-ops.log_sigmoid(input * target.expand(input.shape)), reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities in `input`.

    The Kullback-Leibler divergence is the reduction "batchmean": the sum over the batch size.
    """
    by_batch = reduction == "batchmean" and size_average is None and reduce is None
    reduction = reduction_of("kl_div", size_average, reduce, "sum" if by_batch else reduction)
    if log_target:
        losses = ops.exp(target) * (target - input)
    else:
        losses = target * (ops.log(ops.where(target == 0, 1, target)) - input)
    total = reduced(losses, reduction)
    return ops.div(total, input.shape[0]) if by_batch and input.ndim else total


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of counts, given rates. `full` adds Stirling's `log(target!)`."""
    reduction = reduction_of("poisson_nll_loss", size_average, reduce, reduction)
    rate, log_rate = (ops.exp(input), input) if log_input else (input, ops.log(input + eps))
    losses = rate - target * log_rate
    if full:
        count = ops.clamp_min(target, 1)
        stirling = count * ops.log(count) - count + 0.5 * ops.log(2 * math.pi * count)
        losses = losses + ops.where(target <= 1, 0, stirling)
    return reduced(losses, reduction)


@library_function
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of `target`, given means and variances. `full` adds the constant.

    `var` may lack the input's last dimension. It is raised to `eps`, but keeps its gradient.
    """
    op = "gaussian_nll_loss"
    reduction = reduction_of(op, None, None, reduction)
    if not isinstance(var, Tensor):
        var = ops.full(input.shape, var, input.dtype)
    var = ops.checked(var, ~(var < 0), "var must not be negative")
    if not surely_differ(var.shape, input.shape[:-1]):
        var = var.unsqueeze(-1)
    if var.ndim not in (input.ndim, max(input.ndim, 1)):
        raise ShapeError(f"{op}: var {tuple(var.shape)} does not fit input {tuple(input.shape)}")
    var = ops.reattach(ops.clamp_min(var.detach(), eps), var)
    losses = 0.5 * (ops.log(var) + ops.square(input - target) / var)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def _difference(op: str, input: Tensor, target: Tensor) -> Tensor:
    difference = input - target
    if surely_differ(input.shape, target.shape):
        warnings.warn(
            f"{op}: input {tuple(input.shape)} and target {tuple(target.shape)} differ in shape "
            f"and are broadcast to {tuple(difference.shape)}, which is rarely what is meant",
            stacklevel=3,
        )
    return difference


def _check_same_shape(op: str, input: Tensor, other: Tensor, name: str = "target") -> None:
    if surely_differ(input.shape, other.shape):
        raise ShapeError(
            f"{op}: {name} {tuple(other.shape)} must have the input's shape {tuple(input.shape)}"
        )


def _probabilities(name: str, tensor: Tensor) -> Tensor:
    inside = (tensor >= 0) & (tensor <= 1)
    return ops.checked(tensor, inside, f"{name} must hold probabilities, from 0 to 1")


def _huber(difference: Tensor, delta: float) -> Tensor:
    size = ops.abs(difference)
    return ops.where(size < delta, 0.5 * ops.square(difference), delta * (size - 0.5 * delta))


def _weighted(op: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    product = losses * weight
    if surely_differ(product.shape, losses.shape):
        raise ShapeError(
            f"{op}: a weight of {tuple(weight.shape)} does not broadcast to {tuple(losses.shape)}"
        )
    return product


def _averaged(op: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    _check_same_shape(op, losses, weight, "weight")
    if reduction == "mean":
        return (losses * weight).sum() / weight.sum()
    return reduced(losses * weight, reduction)
