"""What a race measures, and the arithmetic on it. A figure that was not measured is None."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# Of the norm of an array's error, relative to the array's norm.
_TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


class MismatchError(Exception):
    pass


def check(actual: Arrays, expected: Arrays) -> None:
    """Raises unless the arrays have the same names and types, and values equal up to rounding."""
    if actual.keys() != expected.keys():
        raise MismatchError(f"the results are {sorted(actual)}, but should be {sorted(expected)}")
    for name, wanted in expected.items():
        got = actual[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise MismatchError(
                f"{name} is {got.dtype}{got.shape}, but should be {wanted.dtype}{wanted.shape}"
            )
        exact = wanted.astype(np.float64).ravel()
        error = np.linalg.norm(got.ravel() - exact)
        allowed = _TOLERANCES.get(wanted.dtype.name, 0) * np.linalg.norm(exact)
        if not error <= allowed < np.inf:
            raise MismatchError(f"{name} is off by {error:.2e}, where {allowed:.2e} is allowed")


@dataclass
class Result:
    """One row, by system."""

    turns: dict[str, list[float]] = field(default_factory=dict)  # a step's seconds in each round
    first_call: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Mapping[str, float]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    other_load: float = 0  # how many cores other processes kept busy during the rounds

    def seconds(self, system: str) -> float | None:
        return median(self.turns[system]) if system in self.turns else None

    def ratio(self, system: str, other: str) -> float | None:
        """`system`'s time over `other`'s: the median over the rounds, which cancels drift."""
        if system not in self.turns or other not in self.turns:
            return None
        return median(a / b for a, b in zip(self.turns[system], self.turns[other], strict=True))

    def speedup(self, system: str, peers: Iterable[str]) -> float | None:
        """Over the fastest of `peers`, every one of which must have run."""
        return least(self.ratio(peer, system) for peer in peers)

    def fact(self, system: str, name: str) -> float | None:
        return self.facts.get(system, {}).get(name)


class Results(dict[str, Result]):
    """By row. A row that did not run has an empty result."""

    def __missing__(self, row: str) -> Result:
        return Result()


def least(figures: Iterable[float | None]) -> float | None:
    figures = list(figures)
    return min(measured(figures), default=None) if None not in figures else None


def quotient(a: float | None, b: float | None) -> float | None:
    return None if a is None or not b else a / b


def measured(figures: Iterable[float | None]) -> list[float]:
    return [figure for figure in figures if figure is not None]


def mean_ratio(figures: Iterable[float | None]) -> float | None:
    known = measured(figures)
    return geometric_mean(known) if known else None
