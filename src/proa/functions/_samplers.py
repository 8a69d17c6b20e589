"""Draws from more distributions, each made from even or normal draws."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import cast_to, check_float, surely_equal
from proa.functions._calls import library_function
from proa.functions._creation import zeros_like
from proa.functions._generators import Generator, next_state
from proa.functions._random import normal
from proa.functions._reductions import cumsum
from proa.functions._special import lgamma
from proa.rules.dtypes import float64

__all__ = ["multinomial", "poisson"]

# Poisson draws take a fixed number of steps, so that they can be captured. Fewer than one in
# 10^12 would need more.
_LARGE_RATE, _MOST_EVENTS, _TRIES = 10, 40, 20


def _open_unit(size: Sequence[int], generator: Generator | None) -> Tensor:
    """Even draws that are neither 0 nor 1."""
    return ops.clamp_min(ops.random_uniform(next_state(generator), size, float64), 2.0**-54)


def _check_positive(name: str, number: float) -> None:
    if not number > 0:
        raise ValueError(f"{name} must be positive, but is {number}")


@library_function
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices into each row, drawn in proportion to its elements."""
    check_float("input", input.dtype)
    if input.ndim not in (1, 2):
        raise ShapeError(f"input must be a vector or a matrix, but has shape {tuple(input.shape)}")
    if type(num_samples) is int:
        _check_positive("num_samples", num_samples)
    weights = cast_to(ops.detach(input), float64)
    weights = ops.checked(
        weights, (weights >= 0) & (weights < math.inf), "a weight is negative, infinite or NaN"
    )
    if replacement or surely_equal(num_samples, 1):
        total = ops.sum(weights, -1, True)
        bounds = cumsum(weights / ops.checked(total, total > 0, "a row has no positive weight"), -1)
        draws = _open_unit((*input.shape[:-1], num_samples), generator)
        return ops.sorted_places(bounds, draws * ops.slice(bounds, -1, -1, input.shape[-1]), True)
    # The order in which clocks ring, if each waits for an exponential time at its own rate.
    times = ops.log(-ops.log(_open_unit(input.shape, generator))) - ops.log(weights)
    first = ops.ranked(times, -1, False, 0, num_samples)
    cause = f"without replacement, each row needs {num_samples} positive weights"
    return ops.checked(first, ops.gather(weights, -1, first) > 0, cause)


@library_function
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson draws, with the input's elements as their rates."""
    check_float("input", input.dtype)
    rates = cast_to(ops.detach(input), float64)
    rates = ops.checked(
        rates, (rates >= 0) & (rates < math.inf), "a rate is negative, infinite or NaN"
    )
    small = _poisson_by_inversion(ops.clamp_max(rates, _LARGE_RATE), generator)
    large = _poisson_by_rejection(ops.clamp_min(rates, _LARGE_RATE), generator)
    return cast_to(ops.where(rates < _LARGE_RATE, small, large), input.dtype)


def _poisson_by_inversion(rates: Tensor, generator: Generator | None) -> Tensor:
    chance, rest = ops.exp(-rates), _open_unit(rates.shape, generator)
    counts = zeros_like(rates)
    for k in range(1, _MOST_EVENTS + 1):
        rest = rest - chance
        counts = counts + (rest > 0)
        chance = chance * rates / k
    return counts


def _poisson_by_rejection(rates: Tensor, generator: Generator | None) -> Tensor:
    """Transformed rejection (Hörmann, 1993)."""
    b = 0.931 + 2.53 * ops.sqrt(rates)
    a, scale = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
    log_rates, counts = ops.log(rates), ops.floor(rates)
    for _ in range(_TRIES):
        u, v = _open_unit(rates.shape, generator) - 0.5, _open_unit(rates.shape, generator)
        margin = 0.5 - ops.abs(u)
        k = ops.floor((2 * a / margin + b) * u + rates + 0.43)
        height = ops.log(v * scale / (a / ops.square(margin) + b))
        counts = ops.where((k >= 0) & (height <= k * log_rates - rates - lgamma(k + 1)), k, counts)
    return counts


@library_function
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with exponential draws of rate `lambd`."""
    check_float("the tensor", input.dtype)
    _check_positive("lambd", lambd)
    return ops.copy_(input, ops.log(_open_unit(input.shape, generator)) / -lambd)


@library_function
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with draws from a Cauchy distribution."""
    check_float("the tensor", input.dtype)
    _check_positive("sigma", sigma)
    angles = (_open_unit(input.shape, generator) - 0.5) * math.pi
    return ops.copy_(input, ops.tan(angles) * sigma + median)


@library_function
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with draws whose logarithms are normal, of this mean and deviation."""
    check_float("the tensor", input.dtype)
    _check_positive("std", std)
    draws = normal(mean, std, input.shape, generator=generator, dtype=float64)
    return ops.copy_(input, ops.exp(draws))


@library_function
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with the numbers of trials up to a success of probability `p`."""
    if not 0 < p < 1:
        raise ValueError(f"p must lie strictly between 0 and 1, but is {p}")
    return ops.copy_(input, ops.ceil(ops.log(_open_unit(input.shape, generator)) / math.log1p(-p)))
