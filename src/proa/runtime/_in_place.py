"""Finds the write-backs that need no copy, since their step can store straight into the input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from proa.runtime._steps import CopyStep, Launch, Step

if TYPE_CHECKING:
    from proa.runtime._handles import Buffer, HostTensorHandle

# Below this, a copy costs less than checking on each run that no other input overlaps the target.
_WORTHWHILE_BYTES = 8 << 10


def updated_in_place(
    steps: Sequence[Step],
    inputs: Sequence[HostTensorHandle],
    sources: Mapping[int, HostTensorHandle],
    placed: Collection[Buffer],
) -> dict[Buffer, Buffer]:
    """The input's buffer that each source may take. Buffers in `placed` have a place already."""
    writes = Counter(source.buffer for source in sources.values())
    wanted = {
        source.buffer: inputs[position].buffer
        for position, source in sources.items()
        if source.buffer.nbytes == inputs[position].buffer.nbytes >= _WORTHWHILE_BYTES
        and source.buffer.memory is None
        and source.buffer not in placed
        and writes[source.buffer] == 1
        and source.is_contiguous
        and source.dtype is inputs[position].dtype
    }
    if not wanted:
        return {}
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for buffer in [handle.buffer for handle in step.handles if handle is not None]:
            first.setdefault(buffer, index)
            last[buffer] = index
    # After an error the inputs must be as they were.
    safe_from = max((index + 1 for index, step in enumerate(steps) if _may_fail(step)), default=0)
    return {
        source: target
        for source, target in wanted.items()
        if first.get(source, -1) >= max(safe_from, last.get(target, 0))
        and _may_coincide(steps[first[source]], source, target)
    }


def _may_fail(step: Step) -> bool:
    return bool(step.fallible) if isinstance(step, Launch) else not isinstance(step, CopyStep)


def _may_coincide(step: Step, source: Buffer, target: Buffer) -> bool:
    written, read = (
        [(i, h.offset) for i, h in enumerate(step.handles) if h is not None and h.buffer is buffer]
        for buffer in (source, target)
    )
    allowed = step.may_coincide if isinstance(step, Launch) else ()
    return all((i, j) in allowed and a == b for i, a in written for j, b in read)
