"""What a profile holds, and its two forms: a table and a Chrome trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from proa import _text

EAGER = "eager"
REGION = "region"

_SORT_KEYS = {
    "cpu_time_total": "cpu_time_total",
    "self_cpu_time_total": "cpu_time_total",  # kernels do not nest
    "cpu_time": "cpu_time",
    "count": "count",
}


@dataclass(frozen=True)
class Event:
    """One run of a workload, an eager kernel or a named region. Times are in microseconds."""

    name: str
    backend: str  # or "eager", or "region"
    source: str  # the line or the node that a workload came from
    thread: int
    start: float
    duration: float
    _identity: Hashable = field(repr=False)  # the same for each run of one thing


@dataclass
class Total:
    """All runs of one workload, op or region. Times are in microseconds."""

    key: str
    backend: str
    source: str
    count: int = 0
    cpu_time_total: float = 0

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count


class Totals(list[Total]):
    """In the order in which each first ran."""

    def table(self, sort_by: str | None = None, row_limit: int = -1) -> str:
        """A share is of the time in all kernels. A negative `row_limit` shows every row."""
        if sort_by is not None and sort_by not in _SORT_KEYS:
            raise ValueError(f"table: sort_by must be one of {list(_SORT_KEYS)}, not {sort_by!r}")
        shown = sorted(self, key=lambda t: -getattr(t, _SORT_KEYS[sort_by])) if sort_by else self
        whole = sum(total.cpu_time_total for total in self if total.backend != REGION)
        rows = [
            [
                _text.shortened(total.key, 48),
                total.backend,
                total.count,
                f"{total.cpu_time:.1f}",
                f"{total.cpu_time_total / 1000:.3f}",
                f"{total.cpu_time_total / (whole or 1):.1%}",
                total.source,
            ]
            for total in shown[: row_limit if row_limit >= 0 else None]
        ]
        header = ["ops", "backend", "calls", "each, us", "total, ms", "share", "source"]
        return f"{_text.table([header, *rows], range(2, 6))}\nin kernels: {whole / 1000:.3f} ms"

    def __str__(self) -> str:
        return self.table()


def totals_of(events: Sequence[Event]) -> Totals:
    totals: dict[Hashable, Total] = {}
    for event in events:
        total = totals.setdefault(event._identity, Total(event.name, event.backend, event.source))
        total.count += 1
        total.cpu_time_total += event.duration
    return Totals(totals.values())


def chrome_trace(events: Sequence[Event]) -> dict[str, Any]:
    threads = {thread: n for n, thread in enumerate(dict.fromkeys(e.thread for e in events))}
    spans = [
        {
            "name": event.name,
            "cat": event.backend,
            "ph": "X",
            "ts": event.start,
            "dur": event.duration,
            "pid": 0,
            "tid": threads[event.thread],
            "args": {"source": event.source} if event.source else {},
        }
        for event in events
    ]
    return {"traceEvents": spans, "displayTimeUnit": "ms"}
