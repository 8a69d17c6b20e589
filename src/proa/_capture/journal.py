"""Notes what the tracing of a block changes in the tensors around it, so that it can be undone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proa.ir import SourceLine, Value
from proa.ir._builder import current_builder


class GradRequest(NamedTuple):
    values: list[Value]
    targets: list[Value] | None  # None for every leaf
    where: SourceLine | None


@dataclass(eq=False)
class Journal:
    """One for each tracing of a block. It is the `owner` of the records that are made meanwhile."""

    before: dict[Any, dict[str, Any]] = field(default_factory=dict)  # outer records' attributes
    reflagged: set[Any] = field(default_factory=set)  # aliases whose history was replaced
    requests: list[GradRequest] = field(default_factory=list)
    is_open: bool = True

    def changed(self, record: Any, name: str) -> bool:
        return record in self.before and self.before[record][name] is not getattr(record, name)

    def undo(self) -> None:
        self.is_open = False
        for record, attributes in self.before.items():
            vars(record).update(attributes)


def current() -> Journal | None:
    journal: Journal | None = getattr(current_builder(), "journal", None)
    return journal


def changing(record: Any) -> None:
    """To be called before an attribute of `record` is set."""
    journal = current()
    if journal and record.owner is not journal and record not in journal.before:
        journal.before[record] = dict(vars(record))
