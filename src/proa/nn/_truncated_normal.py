"""Exact draws from a part of the normal distribution, by rejection (Robert, 1995)."""

from __future__ import annotations

import math

from proa._C import Tensor
from proa._exchange import from_numpy
from proa.functions import Generator, rand, randn
from proa.rules.dtypes import float64


def truncated_normal(count: int, low: float, high: float, generator: Generator | None) -> Tensor:
    """`count` standard normal float64 draws between `low` and `high`."""
    import numpy as np

    if low + high < 0:
        return -truncated_normal(count, -high, -low, generator)
    if low == math.inf:
        raise ValueError("trunc_normal_: the range is infinitely many deviations from the mean")
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    propose = _from_normal if mass > 0.3 else _from_exponential
    result, filled = np.empty(count), 0
    while filled < count:
        draws, accepted = propose(count - filled, low, high, generator)
        kept = draws.numpy()[accepted.numpy()]
        result[filled : filled + len(kept)] = kept
        filled += len(kept)
    return from_numpy(result)


def _from_normal(
    count: int, low: float, high: float, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    draws = randn(count, dtype=float64, generator=generator, device="cpu")
    return draws, (draws >= low) & (draws <= high)


def _from_exponential(
    count: int, low: float, high: float, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    """For a narrow range or a tail, which a normal draw would seldom hit."""
    rate = low / 2 + math.hypot(low / 2, 1)
    position, chance = rand(2, count, dtype=float64, generator=generator, device="cpu")
    draws = low - (position * math.expm1(-rate * (high - low))).log1p() / rate
    # The ratio of the two densities peaks at `rate`, or at the end of the range nearest to it.
    log_ratio = (min(high - rate, 0) ** 2 - (draws - rate).square()) / 2
    return draws, chance < log_ratio.exp()
