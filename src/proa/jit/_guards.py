"""Checks that the Python values which a capture read still hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from heapq import heappop, heappush
from itertools import compress
from operator import call, is_not
from typing import Any, Literal, NamedTuple

from proa._C import Tensor
from proa._capture.structure import same
from proa.ir import SourceLine

# By the id of an object that a capture met, what stands in its place now.
Replacements = dict[int, Any]


class Guard(NamedTuple):
    get: Callable[..., Any]
    arguments: tuple[Any, ...]  # the first is the object that is looked into
    expected: Any
    label: str
    where: SourceLine | None
    # "place": `get` gives an object that is kept somewhere. "copy": it makes a new one each time.
    # "fixed": it needs checking only if the object that is looked into has been replaced.
    kind: Literal["place", "copy", "fixed"] = "place"

    def read(self) -> Any:
        return self.get(*self.arguments)

    def holds(self) -> bool:
        try:
            return same(self.get(*self.arguments), self.expected)
        except LookupError:
            return False


def _is_replaceable(value: object) -> bool:
    """Whether guards cover all that code can learn from `value`, short of its identity."""
    return type(value) in (list, dict, tuple) or isinstance(value, Tensor)


class Guards:
    """A list, dict, tuple or tensor may give way to a like one, in all of its places at once."""

    def __init__(self, guards: Iterable[Guard], pinned: Iterable[object] = ()) -> None:
        """A container's guard comes before those of its items. `pinned` has unguarded places."""
        self._all = list(guards)
        self._pinned = {id(value): value for value in pinned}
        self._copies = [guard for guard in self._all if guard.kind == "copy"]
        self._places = [i for i, guard in enumerate(self._all) if guard.kind == "place"]
        places = [self._all[i] for i in self._places]
        self._reads = [partial(guard.get, *guard.arguments) for guard in places]
        self._expected = [guard.expected for guard in places]
        # By an object's id, the guards that expect it or look into it.
        self._touching: defaultdict[int, list[int]] = defaultdict(list)
        for i, guard in enumerate(self._all):
            for value in (guard.expected, *guard.arguments[:1]):
                if guard.kind != "copy" and _is_replaceable(value):
                    self._touching[id(value)].append(i)

    def check(self) -> Replacements | Guard:
        """What has been replaced, or else a guard that is broken."""
        try:
            # No Python frame is entered for what has not changed.
            differs = map(is_not, map(call, self._reads), self._expected)
            changed = list(compress(self._places, differs))
        except LookupError:
            changed = self._places.copy()
        for guard in self._copies:
            if not guard.holds():
                return guard
        return self._follow(changed) if changed else {}

    def _follow(self, pending: list[int]) -> Replacements | Guard:
        """Goes through a heap of guards in order, so that containers are settled before items."""
        now: Replacements = {}
        while pending:
            guard = self._all[heappop(pending)]
            owner, *rest = guard.arguments
            expected = guard.expected
            try:
                found = guard.get(now.get(id(owner), owner), *rest)
            except LookupError:
                return guard
            if not _is_replaceable(expected):
                if not same(found, expected):
                    return guard
            elif id(expected) in now:
                if found is not now[id(expected)]:
                    return guard
            elif found is not expected:
                if type(found) is not type(expected) or id(expected) in self._pinned:
                    return guard
                now[id(expected)] = found
                for i in self._touching[id(expected)]:
                    heappush(pending, i)
        return now
