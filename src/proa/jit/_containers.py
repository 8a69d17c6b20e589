"""Built-in containers and cells as converted code reads and stores them, with their guards."""

from __future__ import annotations

import array
import collections
import gc
import sys
import types
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

from proa._C import MISSING, Tensor
from proa._capture.structure import same
from proa.jit import _journal
from proa.jit._guards import Guard, Read, Test, is_plain
from proa.jit._numbers import fixed
from proa.jit._session import Mode, Session

_MOST_CONTENTS = 4


class Containers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._guards, self._journal = session.guards, session.journal
        self._whole: set[int] = set()

    def read(self, owner: Any, key: Any, label: str = "") -> Any:
        """An item of a dict, list or tuple, or what a cell holds; MISSING if there is none."""
        guard = self._guard(owner, key, label)
        return self._session.numbers.value_of(guard) if guard else _journal.get(owner, key)

    def _guard(self, owner: Any, key: Any, label: str = "") -> Guard | None:
        guards = self._guards
        if not guards.knows(owner) or self._journal.has(owner, key) or not self._session.is_open:
            return None
        value, source = _journal.get(owner, key), guards.of(owner)
        if isinstance(value, Tensor) and value._symbol is not None:
            self._session.state.traced(value)  # raises if it was kept from another program
            return None
        guards.pin(key)
        shown = repr(key) if is_plain(key) else "..."
        read = Read.CELL if isinstance(owner, types.CellType) else Read.ITEM
        return guards.add(read, source, key, value, label or f"{source.label}[{shown}]")

    def write(self, owner: Any, key: Any, value: Any) -> None:
        if self._holds_already(owner, key, value):
            return
        self._session.check_change(owner)
        if self._session.is_open and self._guards.knows(owner):
            self._guards.pin(key)
            self._journal.store(owner, key, value)
        else:
            _journal.put(owner, key, value)

    def _holds_already(self, owner: Any, key: Any, value: Any) -> bool:
        """As after `self.total += x` on a tensor, which stores what it has just read."""
        before, guards = _journal.get(owner, key), self._guards
        if before is not value and not (type(before) is tuple and same(before, value)):
            return False
        if guards.knows(owner) and not self._journal.has(owner, key):
            read = Read.CELL if isinstance(owner, types.CellType) else Read.ITEM
            if (guard := guards.find(read, guards.of(owner), key)) is None:
                return False
            if is_plain(before):
                guard.fix()
        self.whole(before)
        return True

    def whole(self, value: Any) -> Any:
        """Guards all that built-in code could learn from `value`, which is no attribute."""
        if self._guards.knows(value) and id(value) not in self._whole and self._session.is_open:
            self._whole.add(id(value))
            for key in self._guard_layout(self._guards.of(value)):
                if item := self._guard(value, key):
                    if is_plain(item.value):
                        self._session.numbers.settle(item)
                    self.whole(item.value)
        return value

    def items_of(self, items: list[Any]) -> list[Any]:
        return [self.read(items, key) for key in self._guard_layout(self._guards.of(items))]

    def argument(self, value: Any, note: Callable[[Tensor, str], None], name: str) -> Any:
        """As `whole`, but numbers may vary: a container that has such a one gives way to a copy."""
        if isinstance(value, Tensor):
            note(value, name)
        cls: Any = type(value)
        is_nest = cls in (tuple, list, dict) or (isinstance(value, tuple) and hasattr(cls, "_make"))
        if not is_nest or is_plain(value) or id(value) in self._whole:
            return self.whole(value)
        self._whole.add(id(value))
        source = self._guards.of(value)
        items = {
            key: self.argument(self.read(value, key), note, f"{name}_{key}")
            for key in self._guard_layout(source)
        }
        if all(item is value[key] for key, item in items.items()):
            return value
        copy = items if cls is dict else getattr(cls, "_make", cls)(items.values())
        self._guards.add_double(copy, source)
        self._whole.add(id(copy))
        return copy

    def _guard_layout(self, source: Guard) -> Any:
        """Gives the keys of the items, which are still to be guarded."""
        guards, value, np = self._guards, source.value, sys.modules.get("numpy")
        keys: Any = ()
        if isinstance(value, dict):
            keys = tuple(self._journal.original_keys(source))
            if isinstance(value, collections.OrderedDict):
                guard = guards.append(Read.CALL, (source,), _ordered_keys, keys, source.label)
                guard.require(Test.EQUAL, keys)
            else:
                guards.append(Read.AGAIN, (source,), None, None, source.label).require(
                    Test.KEYS, keys
                )
        elif isinstance(value, list | tuple):
            keys = range((list if isinstance(value, list) else tuple).__len__(value))  # type: ignore[arg-type]
            guards.add(Read.LENGTH, source, None, len(keys), f"len({source.label})")
        elif isinstance(value, set | frozenset | collections.deque | bytearray | array.array):
            for member in guards.compare(tuple, value):
                guards.pin(member)
                self.whole(member)
        elif np and isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                self._session.refuse(f"the array `{source.label}` holds Python objects")
            self._note_contents(source, guards.compare(_elements, value))
            self._journal.watch(value)
        elif isinstance(value, types.MappingProxyType | MappingView):
            for part in gc.get_referents(value):
                if isinstance(part, Mapping):
                    guards.pin(part)
                    self.whole(part)
        elif isinstance(value, Iterator) and not callable(value):
            self._session.refuse(f"`{source.label}` is an iterator from outside the function")
        return keys

    def _note_contents(self, array: Guard, elements: object) -> None:
        """An array is a constant of the program, so a changing one is better run lazily."""
        seen = self._session.lessons.arrays.setdefault(array.path, set())
        seen.add(hash(elements))
        if len(seen) > _MOST_CONTENTS and self._session.mode is Mode.PARTIAL:
            self._session.refuse(f"the array `{array.label}` keeps changing; pass a tensor instead")

    def _position(self, owner: Any, index: int) -> int:
        if index >= 0:
            return index
        source = self._guards.of(owner)
        self._guards.add(Read.LENGTH, source, None, len(owner), f"len({source.label})")
        return index + len(owner) if index >= -len(owner) else index

    def set_plain_item(self, owner: Any, key: Any, value: Any) -> None:
        key = fixed(key)
        if isinstance(owner, dict):
            if value is MISSING and self.read(owner, key) is MISSING:
                raise KeyError(key)
            return self.write(owner, key, value)
        if isinstance(owner, list) and type(key) is int and value is not MISSING:
            if self._guards.knows(owner):
                self._position(owner, -1)  # a later call must find the place too
                key = self._position(owner, key)
            return self.write(owner, key, value)
        self.check_change(owner)
        if value is MISSING:
            del owner[key]
        else:
            owner[key] = value if isinstance(owner, list) else fixed(value)

    def check_change(self, owner: object) -> None:
        """For a change that the journal cannot hold."""
        if self._guards.knows(owner) and self._session.is_open:
            self._session.refuse(
                f"the function changes `{self._guards.of(owner).label}`, which a program would not"
                " do again on later calls; change it outside"
            )
        self._session.check_change(owner)


def _ordered_keys(table: Any) -> tuple[Any, ...]:
    return tuple(collections.OrderedDict.keys(table))


def _elements(values: Any) -> tuple[Any, ...]:
    return values.shape, values.dtype.str, values.tobytes()
