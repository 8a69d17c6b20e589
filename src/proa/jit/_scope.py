"""Packs the variables of a branch or loop into what an op can carry, and unpacks them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from types import CellType
from typing import TYPE_CHECKING, Any, NamedTuple

import optree

from proa._C import MISSING, Tensor
from proa._capture.control import UNDEFINED
from proa.jit._guards import is_record
from proa.jit._journal import get, put
from proa.jit._piles import Pile

if TYPE_CHECKING:
    from proa.jit._flow import Flow

ONWARD, CONTINUE, BREAK, RETURN = range(4)
# The names that are needed after each jump, and then all that the statement may assign.
Variables = tuple[tuple[str, ...], ...]


@dataclasses.dataclass
class Unsure:
    """What a variable holds where a tensor decided whether it was assigned."""

    value: Any
    is_bound: Tensor


class _Record(NamedTuple):
    """A dataclass as a nest, which `cond` and `while_loop` can take apart."""

    cls: type
    fields: dict[str, Any]


class Scope:
    """The variables that a statement assigns, by way of its closures' cells."""

    def __init__(self, flow: Flow, names: Variables, *blocks: Any) -> None:
        self._flow = flow
        cells = {
            name: cell
            for block in blocks
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
        }
        for name, cell in cells.items():
            if isinstance(get(cell, None), Iterator) and name not in names[-1]:
                flow.session.refuse(f"a tensor decides how far the iterator `{name}` advances")
        self._cells = [cells[name] for name in names[-1]]
        session = flow.session
        for cell in self._cells:
            if session.collectors.get(id(items := get(cell, None))) in session.lessons.piled:
                put(cell, None, session.note_made(Pile(session, tuple(items))))
        # Each cell that may be read afterwards, and after which jumps.
        self._needed = [
            (cells[name], ways)
            for name in names[-1]
            if (ways := {way for way, needed in enumerate(names[:-1]) if name in needed})
        ]

    def carry(self, cell: CellType) -> None:
        self._cells.append(cell)
        self._needed.append((cell, {ONWARD, CONTINUE}))

    def holds_none(self) -> bool:
        return any(get(cell, None) is None and ONWARD in ways for cell, ways in self._needed)

    def snapshot(self) -> Any:
        flow = self._flow
        values = [get(cell, None) for cell in self._cells]
        return flow.going, flow.jump, flow.ways, flow.result, flow.session.checks, values

    def restore(self, snapshot: Any) -> None:
        flow = self._flow
        flow.going, flow.jump, flow.ways, flow.result, flow.session.checks, values = snapshot
        for cell, value in zip(self._cells, values, strict=True):
            put(cell, None, value)

    def packed(self) -> tuple[Any, ...]:
        flow, values, bound = self._flow, [], []
        for cell, ways in self._needed:
            value = get(cell, None) if ways & flow.ways else UNDEFINED
            bound.append(value.is_bound if type(value) is Unsure else value is not MISSING)
            value = value.value if type(value) is Unsure else value
            values.append(UNDEFINED if value is MISSING else self._as_nest(value))
        result = self._as_nest(flow.result) if RETURN in flow.ways else UNDEFINED
        return flow.going, flow.jump, result, flow.session.checks, values, bound

    def unpack(self, state: Any, ways: set[int]) -> None:
        flow = self._flow
        flow.going, jump, result, flow.session.checks, values, bound = state
        flow.go(ways, jump)
        flow.result = self._from_nest(result)
        for (cell, _), value, is_bound in zip(self._needed, values, bound, strict=True):
            if value is UNDEFINED or is_bound is False:
                put(cell, None, MISSING)
            else:
                value = self._from_nest(value)
                put(cell, None, value if is_bound is True else Unsure(value, is_bound))

    def _as_nest(self, value: Any) -> Any:
        def leaf(part: Any) -> Any:
            if is_record(part) and hasattr(part, "__dict__"):
                return _Record(type(part), self._as_nest(vars(self._flow.session.expose(part))))
            return self._flow.session.numbers.as_operand(part)

        if isinstance(value, list | tuple | dict) and self._flow.session.guards.knows(value):
            self._flow.session.expose(value)
        return optree.tree_map(leaf, value, is_leaf=self._note_copied, namespace="proa")

    def _note_copied(self, part: Any) -> bool:
        """Visits every level of a nest, and makes a leaf of none."""
        if isinstance(part, list | dict) or is_record(part):
            self._flow.session.copied[id(part)] = part
        return False

    def _from_nest(self, nest: Any) -> Any:
        """The containers are copies, so a change to one would not reach what it stands for."""
        if isinstance(nest, _Record):
            record = nest.cls.__new__(nest.cls)  # type: ignore[call-overload]
            vars(record).update(self._from_nest(nest.fields))
            return self._flow.session.note_made(record, block=self)
        if nest is None or optree.tree_is_leaf(nest, namespace="proa"):
            return nest
        level: Any = optree.tree_flatten_one_level(nest, namespace="proa")
        parts, metadata, _, rebuild = level
        copy = rebuild(metadata, list(map(self._from_nest, parts)))
        return self._flow.session.note_made(copy, block=self)
