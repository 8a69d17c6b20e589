"""Places buffers in one arena, so that those alive at the same step never overlap."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 64


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int  # inclusive


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def place(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """An offset for each buffer, and the size of the arena."""
    # At the same step, births (0) come before deaths (1).
    events = [(life.first, 0, i) for i, life in enumerate(lifetimes)]
    events += [(life.last, 1, i) for i, life in enumerate(lifetimes)]
    arena = _Arena()
    offsets = [0] * len(lifetimes)
    for _, dies, i in sorted(events):
        if size := aligned(lifetimes[i].nbytes):
            if dies:
                arena.release(offsets[i], offsets[i] + size)
            else:
                offsets[i] = arena.take(size)
    return offsets, arena.size


class _Arena:
    """Best fit, with neighbouring gaps merged."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []  # (size, start) of each gap, sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        position = bisect_left(self._by_size, (size, 0))
        if position < len(self._by_size):
            start = self._by_size[position][1]
        else:
            start = self._start_of.get(self.size, self.size)
        end = self._remove(start) if start in self._end_of else start
        if start + size < end:
            self._add(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def release(self, start: int, end: int) -> None:
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        insort(self._by_size, (end - start, start))
        self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
