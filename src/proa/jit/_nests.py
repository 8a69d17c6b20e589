"""The nests of a program's arguments and results, with slots where the tensors go."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from proa._size import Size


@dataclass(frozen=True)
class Slot:
    position: int
    is_number: bool = False  # the tensor stands for a Python number


def field_names(nest: object) -> Sequence[str] | None:
    """Those of a named tuple or a dataclass, unless that is one of Proa's own or a callable."""
    if isinstance(nest, tuple):
        return getattr(nest, "_fields", None)
    is_own = type(nest).__module__.startswith("proa.jit")
    if dataclasses.is_dataclass(nest) and not (is_own or callable(nest)):
        return [field.name for field in dataclasses.fields(nest)]
    return None


def mapped(change: Callable[[Any, str], Any], nest: Any, name: str = "") -> Any:
    """A like nest with each leaf changed. `change` also gets a name made from the leaf's place."""

    def part(key: object, item: Any) -> Any:
        return mapped(change, item, f"{name}_{key}" if name else str(key))

    if isinstance(nest, dict):
        return {key: part(key, item) for key, item in nest.items()}
    if (names := field_names(nest)) is not None:
        fields = {key: part(key, getattr(nest, key)) for key in names}
        if isinstance(nest, tuple):
            return tuple.__new__(type(nest), fields.values())
        record = copy.copy(nest)
        for key, item in fields.items():
            object.__setattr__(record, key, item)
        return record
    if isinstance(nest, list | tuple):
        kind = next(kind for kind in (Size, tuple, list) if isinstance(nest, kind))
        return kind([part(position, item) for position, item in enumerate(nest)])
    return change(nest, name)


def filled(nest: Any, items: Sequence[Any]) -> Any:
    return mapped(lambda leaf, _: items[leaf.position] if isinstance(leaf, Slot) else leaf, nest)


def leaves_of(nest: Any, name: str = "") -> list[tuple[Any, str]]:
    """Each leaf, with its name."""
    found: list[tuple[Any, str]] = []
    mapped(lambda leaf, name: found.append((leaf, name)), nest, name)
    return found


def output_names_of(result: Any) -> list[str]:
    """A name for each slot: from its keys or fields, and otherwise from its position."""
    slots = [(leaf.position, name) for leaf, name in leaves_of(result) if isinstance(leaf, Slot)]
    return [name if name[:1].isalpha() else f"output_{i}" for i, name in sorted(slots)]
