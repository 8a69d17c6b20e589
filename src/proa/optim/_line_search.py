"""A step length that meets the strong Wolfe conditions.

Nocedal and Wright, Numerical Optimization (2nd edition), algorithms 3.5 and 3.6.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from proa._C import Tensor

_DECREASE = 1e-4  # the loss must fall by this share of what the first slope promises
_CURVATURE = 0.9  # and the slope must shrink to this share of the first
_MAX_TRIALS = 25
_MAX_GROWTH = 10
_MARGIN = 0.1  # the share of a bracket, at each end, in which a trial would teach too little


class Trial(NamedTuple):
    """The loss, and its slope along the line, at `length` from the start."""

    length: float
    loss: float
    slope: float
    gradient: Tensor

    @property
    def is_finite(self) -> bool:
        # Any gradient element that is not finite shows in the slope.
        return math.isfinite(self.loss) and math.isfinite(self.slope)


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, length: float, resolution: float
) -> Trial:
    """Searches from `start`, whose slope is negative, and tries `length` first.

    If the trials run out, or the bracket gets narrower than `resolution`, the result is the best
    point that lowers the loss enough, or else `start`. A non-finite loss counts as too high.
    """
    best = start
    beyond: Trial | None = None  # once there is one, an acceptable point lies between it and best
    for _ in range(_MAX_TRIALS):
        trial = evaluate(length)
        previous = best
        decreases = trial.is_finite and trial.loss <= start.loss + _DECREASE * length * start.slope
        if not decreases or (best is not start and trial.loss >= best.loss):
            beyond = trial
        elif abs(trial.slope) <= _CURVATURE * -start.slope:
            return trial
        else:
            if trial.slope * (trial.length - best.length) >= 0:
                beyond = best
            best = trial

        if beyond is None:
            least = length + 0.01 * (length - previous.length)
            length = _cubic_minimum(previous, best, least, _MAX_GROWTH * length)
            continue
        low, high = sorted((best.length, beyond.length))
        if high - low <= resolution:
            break
        margin = _MARGIN * (high - low)
        if beyond.is_finite:
            length = _cubic_minimum(best, beyond, low + margin, high - margin)
        else:
            length = best.length + _MARGIN * (beyond.length - best.length)
    return best


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where, from `low` to `high`, the cubic through two trials has its minimum; else midway."""
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), width)
        length = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return min(max(length, low), high) if math.isfinite(length) else (low + high) / 2
