"""The logarithm of the gamma function and its derivatives, in float64."""

from __future__ import annotations

import math

from proa.backends.xla._arrays import Array, apply, divide, where
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._scalars import cast
from proa.rules.dtypes import float64


@lowers("log_gamma")
def log_gamma(site: Site, input: Array, order: int) -> Array:
    x = cast(input, float64)
    if order == 0:
        is_root = x.equals(1) | x.equals(2)
        return where(is_root, 0, apply("chlo.lgamma", x))
    if order == 1:
        special = where(x.equals(0), divide(-1, x), x)
        return where(x.equals(0) | x.equals(math.inf), special, apply("chlo.digamma", x))
    scale = (-1) ** order * math.factorial(order - 1) if order <= 171 else (-1) ** order * math.inf
    return _zeta(order, x) * float(scale)


def _zeta(power: int, x: Array) -> Array:
    """The sum of (x + k) ** -power over k = 0, 1, ..., by way of positive arguments."""
    floor, is_positive = apply("floor", x), x > 0

    def positive(start: Array) -> Array:
        return where(start.equals(math.inf), 0, apply("chlo.zeta", power, start))

    from_zero = positive(where(is_positive, x, x - floor))
    negatives = positive(floor + 1 - x) - positive(x * -1 + 1)
    reflected = where(x.equals(floor), math.inf, from_zero + negatives * (-1) ** power)
    return where(is_positive, from_zero, reflected)
