"""Starts and stops the core's trace, and turns it into events."""

from __future__ import annotations

import enum
import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from proa import _C, _text
from proa.profiler._events import EAGER, REGION, Event, Totals, chrome_trace, totals_of
from proa.serialization._files import writing


class ProfilerActivity(enum.Enum):
    CPU = "cpu"


class _Span(NamedTuple):
    what: Any  # a workload, or the name of an op or region
    backend: str
    thread: int
    begin: int
    end: int


_python_spans: list[_Span] | None = None  # while a profile runs


class profile:
    """Times every kernel that runs, on any thread, within a `with` block."""

    def __init__(self, *, activities: Iterable[ProfilerActivity] | None = None) -> None:
        if activities is not None and list(activities) != [ProfilerActivity.CPU]:
            raise ValueError(
                f"profile: activities must be [ProfilerActivity.CPU], not {activities}"
            )
        self._events: list[Event] | None = None
        self._began: int | None = None

    def start(self) -> None:
        global _python_spans
        if not _C.start_trace():
            raise RuntimeError("profile: another profile is running")
        self._events, self._began, _python_spans = None, _C.trace_time(), []

    def stop(self) -> None:
        global _python_spans
        if self._began is None or _python_spans is None:
            raise RuntimeError("profile: it has not been started")
        spans, _python_spans = [*_native_spans(_C.stop_trace()), *_python_spans], None
        spans.sort(key=lambda span: span.begin)
        self._events, self._began = [_event(span, self._began) for span in spans], None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def events(self) -> list[Event]:
        if self._events is None:
            raise RuntimeError("profile: there are no events until it has stopped")
        return self._events

    def key_averages(self) -> Totals:
        return totals_of(self.events())

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for Perfetto or chrome://tracing."""
        text = json.dumps(chrome_trace(self.events()))
        with writing(path) as file:
            file.write(text.encode())


@contextmanager
def record_function(name: str) -> Iterator[None]:
    """Gives a block of code, or a function, a row of its own in any profile."""
    with timed(str(name), REGION):
        yield


@contextmanager
def timed(what: object, backend: str) -> Iterator[None]:
    begin = _C.trace_time()
    try:
        yield
    finally:
        add_span(what, backend, begin, _C.trace_time())


def is_profiling() -> bool:
    return _python_spans is not None


def add_span(what: object, backend: str, begin: int, end: int) -> None:
    """Times are in nanoseconds, on the clock of `trace_time`."""
    if (spans := _python_spans) is not None:
        spans.append(_Span(what, backend, threading.get_ident(), begin, end))


def _native_spans(rows: list[tuple[Any, int, int, int, int]]) -> list[_Span]:
    """A workload's steps make one span."""
    spans: list[_Span] = []
    open_span: dict[int, int] = {}  # by thread
    for owner, step, thread, begin, end in rows:
        if isinstance(owner, str):
            spans.append(_Span(owner, EAGER, thread, begin, end))
            continue
        origins = owner.origins
        origin = origins[step] if step < len(origins) else None
        if origin is None:
            spans.append(_Span("copy of a result", "cpu", thread, begin, end))
        elif step and origins[step - 1] is origin and thread in open_span:
            spans[open_span[thread]] = spans[open_span[thread]]._replace(end=end)
        else:
            open_span[thread] = len(spans)
            spans.append(_Span(origin.data, origin.backend, thread, begin, end))
    return spans


def _event(span: _Span, origin: int) -> Event:
    what, is_named = span.what, isinstance(span.what, str)
    name = what if is_named else _text.tallied(what.op_types)
    source = str(getattr(what, "source", None) or "")
    times = (span.begin - origin) / 1000, (span.end - span.begin) / 1000
    identity = (span.backend, what if is_named else id(what))
    return Event(name, span.backend, source, span.thread, *times, identity)
