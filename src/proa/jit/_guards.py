"""Checks that the Python values which a capture read still hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from operator import call, is_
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


def is_replaceable(value: object) -> bool:
    """Whether guards cover all that code can learn from `value`, short of its identity."""
    return type(value) in (list, dict, tuple) or isinstance(value, Tensor)


class Guards:
    """A list, dict, tuple or tensor may give way to a like one, in all of its places at once."""

    def __init__(self, guards: Iterable[Guard], pinned: Iterable[object] = ()) -> None:
        """A container's guard comes before those of its items. `pinned` has unguarded places."""
        self._all = [(x, x.kind != "copy" and is_replaceable(x.expected)) for x in guards]
        self._pinned = {id(value): value for value in pinned}
        self._copies = [guard for guard, _ in self._all if guard.kind == "copy"]
        places = [guard for guard, _ in self._all if guard.kind == "place"]
        self._reads = [partial(guard.get, *guard.arguments) for guard in places]
        self._expected = [guard.expected for guard in places]

    def check(self) -> Replacements | Guard:
        """What has been replaced, or else the first guard that is broken."""
        try:
            # No Python frame is entered while nothing has changed.
            if all(map(is_, map(call, self._reads), self._expected)):
                for guard in self._copies:
                    if not guard.holds():
                        return guard
                return {}
        except LookupError:
            pass
        return self._check_each()

    def _check_each(self) -> Replacements | Guard:
        now = self._pinned.copy()
        for guard, replaceable in self._all:
            get, arguments, expected, _, _, _ = guard
            if arguments and id(arguments[0]) in now:
                arguments = (now[id(arguments[0])], *arguments[1:])
            try:
                found = get(*arguments)
            except LookupError:
                return guard
            if replaceable:
                if type(found) is not type(expected):
                    return guard
                if now.setdefault(id(expected), found) is not found:
                    return guard
            elif found is not expected and not same(found, expected):
                return guard
        return now
