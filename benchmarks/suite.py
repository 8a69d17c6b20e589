"""What a suite is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.report import Table, Target
from benchmarks.results import Arrays, Results


@dataclass(frozen=True)
class Case:
    """One system's version of one row, built in the process that runs it."""

    step: Callable[[], Any]  # returns only when the work is done
    observe: Callable[[Any], Arrays] = lambda _: {}  # from a step's result, what is checked
    # The seconds that so many steps take, where timing calls of `step` would be too coarse.
    time: Callable[[int], float] | None = None
    facts: Callable[[], Mapping[str, float]] = dict  # other figures, read after the checked steps
    cpu_seconds: Callable[[], float] = float  # so far, of other processes that do the work


@dataclass(frozen=True)
class System:
    """`build` makes a row's case. It is sent to another process, so it must pickle."""

    name: str
    build: Callable[[str], Case]
    rows: Sequence[str] | None = None  # where it takes part in only some
    checked: bool = True  # False for a yardstick, which does other work than the row's
    timed: bool = True  # False where only the first call matters
    slow: bool = False  # left out unless asked for
    why_missing: Callable[[], str | None] | None = None  # says how to install what it lacks


@dataclass(frozen=True)
class Suite:
    """A row's systems start in order, and share a cache of compiled code that starts empty."""

    name: str
    title: str
    rows: Sequence[str]
    systems: Sequence[System]
    peers: Sequence[str]  # the first is the reference, against which results are checked
    targets: Callable[[Results], Sequence[Target]]
    tables: Callable[[Results], Sequence[Table]] = lambda _: ()  # beyond the times
    subjects: Sequence[str] = ("proa",)

    def system(self, name: str) -> System:
        return next(system for system in self.systems if system.name == name)

    def systems_of(self, row: str) -> list[System]:
        return [system for system in self.systems if system.rows is None or row in system.rows]
