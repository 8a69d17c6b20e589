"""Checks that the Python values which a capture read still hold."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from operator import call, is_
from typing import Any, NamedTuple

from proa.ir import SourceLine


class Guard(NamedTuple):
    read: Callable[[], Any]
    expected: Any
    label: str
    where: SourceLine | None
    rebuilds: bool = False  # `read` makes a new object each time, so identity says nothing

    def holds(self) -> bool:
        try:
            return same(self.read(), self.expected)
        except (LookupError, ValueError):  # the item, or the cell's content, is gone
            return False


def same(a: Any, b: Any) -> bool:
    """Numbers, text and sequences of them by value; everything else by identity."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple | list):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, numbers.Number):
        return repr(a) == repr(b)
    return isinstance(a, str | bytes) and a == b


class Guards:
    def __init__(self, guards: Iterable[Guard]) -> None:
        self._all = list(guards)
        self._by_value = [guard for guard in self._all if guard.rebuilds]
        self._reads = [guard.read for guard in self._all if not guard.rebuilds]
        self._expected = [guard.expected for guard in self._all if not guard.rebuilds]

    def hold(self) -> bool:
        try:
            # No Python frame is entered while nothing has changed.
            if all(map(is_, map(call, self._reads), self._expected)):
                return all(map(Guard.holds, self._by_value))
            current = list(map(call, self._reads))
        except (LookupError, ValueError):
            return False
        if not all(map(same, current, self._expected)):
            return False
        self._expected = current  # equal, but other objects by now
        return all(map(Guard.holds, self._by_value))

    def broken(self) -> Guard | None:
        return next((guard for guard in self._all if not guard.holds()), None)
