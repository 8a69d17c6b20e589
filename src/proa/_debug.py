"""`PROA_DEBUG`: one variable that climbs from timings to generated code, printed on stderr."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum


class Level(IntEnum):
    TIMINGS = 1  # each capture and compilation, why it happened and how long it took
    PROGRAMS = 2
    PLANS = 3
    LOOPS = 4
    CODE = 5


def enabled(level: Level) -> bool:
    setting = os.environ.get("PROA_DEBUG") or "0"
    if not setting.isdecimal():
        raise ValueError(f"PROA_DEBUG must be a number from 0 to {max(Level)}, but is {setting!r}")
    return int(setting) >= level


def show(level: Level, title: str, describe: Callable[[], object] | None = None) -> None:
    if enabled(level):
        print(f"[proa] {title}" + (f"\n{describe()}" if describe else ""), file=sys.stderr)


@contextmanager
def timed(title: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    show(Level.TIMINGS, f"{title}: {(time.perf_counter() - start) * 1e3:.1f} ms")
