"""Places a tile's values in its scratch, by liveness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from proa.compiler._views import Buffer

_LINE = 64


class Use(NamedTuple):
    """What one step does with the scratch."""

    reads: list[Buffer]
    writes: list[Buffer]


def place(uses: Sequence[Use]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the bytes in all. The place that was freed last is still cached."""
    last = {buffer: i for i, use in enumerate(uses) for buffer in (*use.reads, *use.writes)}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = {}  # by size
    end = 0
    for step, use in enumerate(uses):
        for buffer in use.writes:
            if buffer in offsets:
                continue
            if places := free.get(_nbytes(buffer)):
                offsets[buffer] = places.pop()
            else:
                offsets[buffer] = end
                end += _nbytes(buffer)
        for buffer in dict.fromkeys((*use.reads, *use.writes)):
            if last[buffer] == step:
                free.setdefault(_nbytes(buffer), []).append(offsets[buffer])
    return offsets, end


def _nbytes(buffer: Buffer) -> int:
    return -(-buffer.size * buffer.dtype.itemsize // _LINE) * _LINE
