"""Places a tile's values in its scratch, by liveness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from proa.compiler._views import Buffer

_LINE = 64
# Addresses that differ by a multiple of this compete for one set of an L1 cache. A loop walks many
# values in step, so their starts are spread over it, by its golden section.
_WAY = 4096
_STAGGER = 39 * _LINE


class Use(NamedTuple):
    """What one step does with the scratch."""

    reads: list[Buffer]
    writes: list[Buffer]


class Placement(NamedTuple):
    offsets: dict[Buffer, int]
    total_bytes: int
    touched_bytes: int  # without the gaps


def place(uses: Sequence[Use]) -> Placement:
    """Reuses the place that was freed last, which is the likeliest to be cached."""
    last = {buffer: i for i, use in enumerate(uses) for buffer in (*use.reads, *use.writes)}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = {}  # by size
    end = touched = phase = 0
    for step, use in enumerate(uses):
        for buffer in use.writes:
            if buffer in offsets:
                continue
            if places := free.get(_nbytes(buffer)):
                offsets[buffer] = places.pop()
            else:
                if _nbytes(buffer) >= _WAY // 4:
                    phase += _STAGGER
                    end += (phase - end) % _WAY
                offsets[buffer] = end
                end += _nbytes(buffer)
                touched += _nbytes(buffer)
        for buffer in dict.fromkeys((*use.reads, *use.writes)):
            if last[buffer] == step:
                free.setdefault(_nbytes(buffer), []).append(offsets[buffer])
    return Placement(offsets, end, touched)


def _nbytes(buffer: Buffer) -> int:
    return -(-buffer.size * buffer.dtype.itemsize // _LINE) * _LINE
