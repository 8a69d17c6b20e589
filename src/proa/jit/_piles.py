"""A list of tensors whose length a tensor decides."""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn

from proa._C import Tensor
from proa._capture.control import UNDEFINED, cond, is_number
from proa.functions import cat, stack
from proa.jit._session import Session


@dataclasses.dataclass(eq=False, repr=False)
class Pile:
    """It never changes: `appended` gives another. Branches and loops carry it as any record."""

    session: Session
    head: tuple[Any, ...]  # what the list held before a tensor had a say
    rows: Any = UNDEFINED  # the later items, stacked; only the first `count` mean anything
    count: Any = 0

    @property
    def length(self) -> Any:
        return self.count + len(self.head)

    def appended(self, item: Any) -> Pile:
        if not isinstance(item, Tensor) or is_number(item) or not _has_fixed_shape(item):
            self._refuse()
        rows, held = item.unsqueeze(0), [item]
        if self.rows is UNDEFINED:
            rows = rows.clone()
        elif (self.rows.dtype, self.rows.shape[1:]) == (item.dtype, item.shape):
            rows, held = cat([self._filled(), rows]), [item, self.rows]
        else:
            self._refuse()
        # A list would hold the item itself, and so would see a later write to it.
        state = rows._symbol.recorder.state
        with state.operation("append"):
            memories = [state.traced(tensor).alias.memory for tensor in held]
            for memory in {rival for x in memories for rival in (x, *x.rivals)}:
                state.traced(rows).alias.memory.add_rival(memory)
        pile: Pile = self.session.note_made(Pile(self.session, self.head, rows, self.count + 1))
        return pile

    def stacked(self, dim: int = 0) -> Tensor:
        if self.rows is UNDEFINED:
            return stack(self.head, dim)
        self._require_an_item()
        return (
            cat([*(x.unsqueeze(0) for x in self.head), self._filled()]).movedim(0, dim).contiguous()
        )

    def joined(self, dim: int = 0) -> Tensor:
        if self.rows is UNDEFINED:
            return cat(self.head, dim)
        self._require_an_item()
        dim = range(self.rows.ndim - 1)[dim]
        return cat([*self.head, self._filled().movedim(0, dim).flatten(dim, dim + 1)], dim)

    def __getitem__(self, index: Any) -> Any:
        if self.rows is UNDEFINED or (type(index) is int and 0 <= index < len(self.head)):
            return list(self.head)[index]
        if type(index) is not int or index >= 0:
            self._refuse()
        position = self.count + index
        if isinstance(position, int):
            return self.rows[position] if position >= 0 else self.head[position]
        self.session.require(position + len(self.head) >= 0, "a list's index is out of range")
        if not self.head:
            return self.rows[position]
        early = self.head[index:]
        return cond(position >= 0, lambda: self.rows[position], lambda: stack(early)[position])

    def _filled(self) -> Tensor:
        rows: Tensor = self.rows[: self.count]
        return rows

    def _require_an_item(self) -> None:
        if not self.head and isinstance(self.count, Tensor):
            self.session.require(self.count > 0, "the list is empty")

    def _refuse(self, *_: object) -> NoReturn:
        self.session.refuse(
            "a tensor decides how long this list is, so it can only take tensors of one shape and"
            " dtype, and be stacked, joined by `cat`, measured, indexed from its end or returned"
        )

    __iter__ = __len__ = __add__ = __radd__ = __eq__ = __repr__ = _refuse


def _has_fixed_shape(tensor: Tensor) -> bool:
    return all(isinstance(size, int) for size in tensor.shape)


def as_list(parts: list[Any]) -> list[Any]:
    """After a run, from the values of a pile's `head`, `rows` and `count`."""
    head, rows, count = parts
    return [*head, *(rows[position].clone() for position in range(count))]
