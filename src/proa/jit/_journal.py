"""Stores into outside places. A capture makes them and takes them back; each call repeats them."""

from __future__ import annotations

import numbers
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CellType
from typing import Any

from proa._C import MISSING
from proa._capture.source import CaptureError, user_line
from proa.ir import SourceLine
from proa.jit._guards import Guard, Guards, Read, is_plain
from proa.jit._numbers import Varying

Container = dict[Any, Any] | list[Any] | CellType


def get(owner: Container | tuple[Any, ...], key: Any) -> Any:
    """What a place holds, whatever a subclass would say. A cell's key is None."""
    try:
        if isinstance(owner, CellType):
            return owner.cell_contents
        if isinstance(owner, dict):
            return dict.get(owner, key, MISSING)
        base: Any = list if isinstance(owner, list) else tuple
        return base.__getitem__(owner, key)
    except (IndexError, ValueError):
        return MISSING


def put(owner: Container, key: Any, value: Any) -> None:
    if isinstance(owner, CellType):
        owner.cell_contents = value
        if value is MISSING:
            del owner.cell_contents
    elif isinstance(owner, list):
        list.__setitem__(owner, key, value)
    else:
        base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        if value is not MISSING:
            base.__setitem__(owner, key, value)
        elif dict.__contains__(owner, key):
            base.__delitem__(owner, key)


@dataclass
class Store:
    owner: Guard
    key: Any
    before: Any
    after: Any
    where: SourceLine | None


class Journal:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._stores: dict[Hashable, Store] = {}
        self._keys: dict[Guard, list[Any]] = {}  # of each dict, before the first store
        self._arrays: list[tuple[Any, Any, Guard]] = []

    def has(self, owner: object, key: Any) -> bool:
        return (id(owner), key) in self._stores

    def original_keys(self, owner: Guard) -> list[Any]:
        if owner in self._keys:
            return self._keys[owner]
        base: Any = OrderedDict if isinstance(owner.value, OrderedDict) else dict
        return list(base.keys(owner.value))

    def store(self, owner: Container, key: Any, value: Any) -> None:
        guard = self._guards.of(owner)
        if isinstance(owner, dict):
            self._keys[guard] = self.original_keys(guard)
        before = get(owner, key)
        put(owner, key, value)
        store = self._stores.setdefault((id(owner), key), Store(guard, key, before, value, None))
        store.after, store.where = value, user_line()

    def feeds(self, read: Callable[[], Any]) -> bool:
        """Whether `read` gives something that has been stored, found by hiding each store."""
        value = read()
        for store in self._stores.values():
            parts = store.after if isinstance(store.after, tuple | list) else [store.after]
            if any(part is value for part in parts):
                put(store.owner.value, store.key, None)
                try:
                    if read() is not value:
                        return True
                except TypeError:
                    return True
                finally:
                    put(store.owner.value, store.key, store.after)
        return False

    def watch(self, array: Any) -> None:
        """NumPy writes in too many ways to foresee, so an array is compared afterwards."""
        self._arrays.append((array, array.copy(), self._guards.of(array)))

    def take_back(self) -> CaptureError | None:
        """Leaves all as it was found. Gives the error if an array had been written to."""
        for store in reversed(self._stores.values()):
            put(store.owner.value, store.key, store.before)
        for guard, keys in self._keys.items():
            if list(dict.keys(guard.value)) != keys:  # a key that was deleted is now last
                for key in keys:
                    value = get(guard.value, key)
                    put(guard.value, key, MISSING)
                    put(guard.value, key, value)
        error = None
        for array, before, guard in reversed(self._arrays):
            if array.tobytes() != before.tobytes():
                array[...] = before
                cause = f"the function writes to the array `{guard.label}`"
                error = CaptureError.at(cause, guard.where)
        return error

    def changes(self) -> list[Store]:
        """What each call must store. A counter would need a new program for each of its values."""
        changes = []
        for store in self._stores.values():
            read = Read.CELL if isinstance(store.owner.value, CellType) else Read.ITEM
            guard = self._guards.find(read, store.owner, store.key)
            if guard and store.after is store.before:
                if is_plain(store.before):
                    guard.fix()
                continue
            if guard and _can_count(store.before) and _can_count(store.after):
                raise CaptureError.at(
                    f"the function reads `{guard.label}` and changes it, as a counter does; change"
                    " it outside, or keep it in a tensor",
                    store.where,
                )
            changes.append(store)
        return changes


def _can_count(value: object) -> bool:
    return isinstance(value, numbers.Number | Varying) and not isinstance(value, bool)
