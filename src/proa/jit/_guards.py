"""Guards: how to read again each outside value that a capture read, and what it must be.

A guard reads from the values of earlier ones, so a list, a tensor or an argument may give way to a
like one. csrc/python/guards.cc runs them.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proa._C import MISSING, Tensor
from proa._capture.source import user_line
from proa._capture.structure import is_immutable
from proa.ir import SourceLine


class Read(enum.IntEnum):
    ARGS = 0
    KWARGS = enum.auto()
    CONSTANT = enum.auto()  # the key itself
    AGAIN = enum.auto()  # the owner itself, for a second test
    ITEM = enum.auto()  # of a dict, list or tuple, whatever a subclass would do
    LENGTH = enum.auto()  # of a list or tuple
    TYPE = enum.auto()
    NAMESPACE = enum.auto()  # the owner's `__dict__`
    INHERITED = enum.auto()  # what a class or its bases hold under the key
    FIELD = enum.auto()  # an attribute that C code looks up
    CELL = enum.auto()
    CALL = enum.auto()  # key(*owners)
    GRAD = enum.auto()
    NUMBER = enum.auto()  # as a 0-d tensor, whose dtype is the key


class Test(enum.IntEnum):
    NOTHING = 0
    IS = enum.auto()
    EQUAL = enum.auto()  # and of the same type, item by item; tensors by identity
    TYPE = enum.auto()
    ALIAS = enum.auto()  # is the value of the guard at the expected index
    KEYS = enum.auto()  # of a dict, in order
    SHAPE = enum.auto()


@dataclass(eq=False, slots=True)
class Guard:
    index: int
    read: Read
    owners: tuple[Guard, ...]
    key: Any
    value: Any  # during the capture
    label: str
    where: SourceLine | None
    path: int  # the same for this place in each capture
    test: Test = Test.NOTHING
    expected: Any = None

    def require(self, test: Test, expected: Any) -> Guard:
        self.test, self.expected = test, expected
        return self

    def fix(self) -> Any:
        """From now on the value may neither change nor give way to a like one."""
        if self.test is Test.TYPE:
            self.require(Test.EQUAL if is_plain(self.value) else Test.IS, self.value)
        return self.value


def is_plain(value: object) -> bool:
    """Whether all that matters about a value is what it equals."""
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    if isinstance(value, slice):
        return is_plain((value.start, value.stop, value.step))
    return value is Ellipsis or (is_immutable(value) and not isinstance(value, enum.Enum))


def is_record(value: object) -> bool:
    """An object that is made to carry a few fields, and so is often made anew for each call."""
    cls = type(value)
    is_dataclass = hasattr(cls, "__dataclass_fields__") and not callable(value)
    return is_dataclass or cls is types.SimpleNamespace


def _is_replaceable(value: object) -> bool:
    if isinstance(value, types.FunctionType):
        return "<" in value.__qualname__  # a closure or a lambda
    return isinstance(value, _REPLACEABLE) or is_record(value)


_REPLACEABLE = (Tensor, list, tuple, dict, set, types.MethodType, types.CellType, functools.partial)


class Guards:
    def __init__(self) -> None:
        self.all: list[Guard] = []
        self._doubles: list[object] = []
        self._places: dict[tuple[Any, ...], Guard] = {}
        self._firsts: dict[int, Guard] = {}  # by an outside object's id, the guard that found it

    def knows(self, value: object) -> bool:
        return id(value) in self._firsts

    def of(self, value: object) -> Guard:
        """An object that came by no guarded way stands for itself."""
        if guard := self._firsts.get(id(value)):
            return guard
        name = getattr(value, "__name__", None) if isinstance(value, _NAMED) else None
        guard = self.append(Read.CONSTANT, (), value, value, name or type(value).__name__)
        if not is_plain(value):
            self._firsts[id(value)] = guard
        return guard

    def add_double(self, copy: object, guard: Guard) -> None:
        """Code is given `copy` in place of the guard's value."""
        self._firsts[id(copy)] = guard
        self._doubles.append(copy)

    def pin(self, value: object) -> None:
        """For an outside object whose identity matters, or that is reached unguarded too."""
        if isinstance(value, tuple):
            for part in value:
                self.pin(part)
        elif not is_plain(value) and not (isinstance(value, Tensor) and value._symbol):
            self.of(value).fix()

    def find(self, read: Read, owner: Guard, key: Any) -> Guard | None:
        return self._places.get((read, owner, type(key), key))

    def add(self, read: Read, owner: Guard, key: Any, value: Any, label: str) -> Guard:
        """The one guard of a place, which was found to hold `value`."""
        if (guard := self.find(read, owner, key)) is None:
            guard = self.expect(self.append(read, (owner,), key, value, label))
            self._places[read, owner, type(key), key] = guard
        return guard

    def append(
        self, read: Read, owners: tuple[Guard, ...], key: Any, value: Any, label: str
    ) -> Guard:
        """A guard that tests nothing yet."""
        name = key if isinstance(key, str | int) else id(key)
        path = hash((read, name, *[owner.path for owner in owners]))
        guard = Guard(len(self.all), read, owners, key, value, label, user_line(), path)
        self.all.append(guard)
        return guard

    def expect(self, guard: Guard) -> Guard:
        """Gives a guard the test that suits its value."""
        value = guard.value
        if value is MISSING or value is None or isinstance(value, bool):
            return guard.require(Test.IS, value)
        if is_plain(value):
            return guard.require(Test.EQUAL, value)
        first = self._firsts.setdefault(id(value), guard)
        if not _is_replaceable(value):
            return guard.require(Test.IS, value)
        if first is guard:
            return guard.require(Test.TYPE, type(value))
        return guard.require(Test.ALIAS, first.index)

    def observe(self, function: Callable[..., Any], *owners: Any, label: str = "") -> Any:
        """`function(*owners)`, which each call repeats. It must have no effect."""
        guards = tuple(map(self.of, owners))
        guard = self.append(
            Read.CALL, guards, function, function(*owners), label or guards[0].label
        )
        return self.expect(guard).value

    def compare(self, function: Callable[..., Any], *owners: Any, label: str = "") -> Any:
        """As `observe`, for a function that gives a fresh summary."""
        guards = tuple(map(self.of, owners))
        value = function(*owners)
        guard = self.append(Read.CALL, guards, function, value, label or guards[0].label)
        return guard.require(Test.EQUAL, value).value

    def native(self) -> tuple[tuple[int, tuple[int, ...], object, int, object], ...]:
        return tuple(
            [
                (x.read, tuple([owner.index for owner in x.owners]), x.key, x.test, x.expected)
                for x in self.all
            ]
        )


_NAMED = (type, types.ModuleType, types.FunctionType)
