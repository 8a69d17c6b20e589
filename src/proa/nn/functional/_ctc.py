"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions import as_tensor, index_select, stack
from proa.functions._arguments import cast_to, check_float, surely_differ, widened
from proa.functions._calls import library_function
from proa.nn._arguments import reduced, reduction_of
from proa.nn.functional._padding import pad
from proa.rules.dtypes import int32, int64

# The log-probability of what cannot happen. With -inf, the gradient would be NaN.
_IMPOSSIBLE = -1e30


@library_function
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of all the paths through (steps, [batch,] classes) that spell
    the targets, once repeats are merged and blanks dropped.

    `targets` is (batch, longest), or all of them end to end. The mean is of the losses divided by
    the targets' lengths. A target that no path spells has a loss of inf, or with `zero_infinity` 0.
    """
    reduction = reduction_of("ctc_loss", None, None, reduction)
    check_float("log_probs", log_probs.dtype)
    if log_probs.ndim not in (2, 3) or not 0 <= blank < log_probs.shape[-1]:
        raise ShapeError(
            f"log_probs {tuple(log_probs.shape)} must be (steps, [batch,] classes), "
            f"with blank {blank} among the classes"
        )
    logs = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    steps, batch, _ = logs.shape
    durations = _lengths("input_lengths", input_lengths, batch)
    lengths = _lengths("target_lengths", target_lengths, batch)
    too_long = f"input_lengths must be at most the {steps} steps of log_probs"
    durations = ops.checked(durations, durations <= steps, too_long)
    labels = _labels(cast_to(targets, int64), lengths, steps, blank)
    reached = _forward_pass(logs, labels, durations, blank)
    # A path ends on the last label, or on the blank after it.
    to_end = 2 * lengths.unsqueeze(1) - ops.iota(reached.shape[1])
    fits = (to_end[:, -1:] <= 0) & ((to_end == 0) | (to_end == 1))
    losses = -ops.logsumexp(ops.where(fits, reached, _IMPOSSIBLE), (1,))
    losses = ops.where(losses > -_IMPOSSIBLE / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        losses = losses / ops.clamp_min(lengths, 1)
    return cast_to(reduced(losses.reshape(log_probs.shape[1:-1]), reduction), log_probs.dtype)


def _lengths(name: str, given: Tensor | Sequence[int], batch: int) -> Tensor:
    lengths = as_tensor(given).flatten()
    if lengths.dtype not in (int32, int64):
        raise DTypeError(f"{name} must be integers, but is {lengths.dtype}")
    if surely_differ(lengths.shape, (batch,)):
        raise ShapeError(f"{name} has {lengths.shape[0]} entries, but the batch has {batch}")
    return ops.checked(cast_to(lengths, int64), lengths >= 0, f"{name} must not be negative")


def _labels(targets: Tensor, lengths: Tensor, steps: int, blank: int) -> Tensor:
    """The targets as (batch, longest), padded with blanks."""
    if targets.ndim == 2 and not surely_differ(targets.shape[:1], lengths.shape):
        width = targets.shape[1]
        too_long = f"target_lengths must be at most the targets' {width}"
        lengths = ops.checked(lengths, ops.le(lengths, width), too_long)
        return ops.where(ops.iota(width) < lengths.unsqueeze(1), targets, blank)
    if targets.ndim != 1:
        raise ShapeError(f"targets {tuple(targets.shape)} must be (batch, longest) or a vector")
    total = targets.shape[0]
    too_many = f"target_lengths add up to more than the {total} targets"
    lengths = ops.checked(lengths, ops.le(lengths.sum(), total), too_many)
    # No path spells more labels than it has steps.
    columns = ops.iota(min(total, steps) if isinstance(total, int) else steps)
    starts = (lengths.cumsum(0) - lengths).unsqueeze(1)
    places = ops.where(columns < lengths.unsqueeze(1), starts + columns, total)
    return index_select(pad(targets, (0, 1), value=blank), 0, places.flatten()).view(places.shape)


def _forward_pass(logs: Tensor, labels: Tensor, durations: Tensor, blank: int) -> Tensor:
    """The log-probability of ending at each place of the labels, with blanks around each."""
    spaced = pad(pad(labels.unsqueeze(2), (1, 0), value=blank).flatten(1), (0, 1), value=blank)
    may_skip = spaced != pad(spaced, (2, 0), value=blank)[:, :-2]
    emitted = ops.gather(logs, 2, spaced.expand(logs.shape[0], *spaced.shape))
    start = ops.full(spaced.shape, _IMPOSSIBLE, logs.dtype)
    reached = ops.where(ops.iota(spaced.shape[1]) == 0, 0, start)
    for step, here in enumerate(_rows(ops.clamp_min(emitted, _IMPOSSIBLE))):
        before = pad(reached, (2, 0), value=_IMPOSSIBLE)
        ways = stack([reached, before[:, 1:-1], ops.where(may_skip, before[:, :-2], _IMPOSSIBLE)])
        moved = ops.logsumexp(ways, (0,)) + here
        reached = ops.where(durations.unsqueeze(1) > step, moved, reached)
    return reached


def _rows(input: Tensor) -> list[Tensor]:
    """`unbind` by halves, so that no row's gradient fills a tensor as large as the whole."""
    if len(input) <= 2:
        return list(input)
    return [row for half in input.chunk(2) for row in _rows(half)]
