"""Gives every buffer of a list of steps its place, and hands the steps to the native loop."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from proa import _C
from proa._errors import OutOfMemoryError, ShapeError
from proa.ir import OpDesc, SourceLine
from proa.runtime._in_place import updated_in_place
from proa.runtime._memory import Lifetime, aligned, place
from proa.runtime._steps import TASK_INDEX, CopyStep, KernelStep, Launch, LayerStep, Step

if TYPE_CHECKING:
    from proa.runtime._handles import Buffer, HostTensorHandle
    from proa.runtime._queue_descriptors import QueueDescriptor

# A plan that touches fewer elements is over before handing back the GIL would pay.
_BRIEF_ELEMENTS = 1 << 14
_STEP_ELEMENTS = 64  # what starting a step costs, in the same unit

_MOST_BYTES = 1 << 62

_ARENA = 0  # the first base; then come the inputs, the results and the fixed tensors


class Origin(NamedTuple):
    """The workload that a step is part of."""

    backend: str
    data: QueueDescriptor


class Lowered(NamedTuple):
    plan: _C.Plan
    arena_bytes: int
    scratch_bytes: int


def lower(
    steps: Sequence[Step],
    *,
    inputs: Sequence[HostTensorHandle] = (),
    results: Sequence[HostTensorHandle] = (),
    write_backs: Mapping[int, HostTensorHandle] | None = None,
    origins: Sequence[Origin] = (),
    threads: int = 0,
) -> Lowered:
    """A native plan that runs `steps`, returns `results`, and writes back to the inputs.

    `origins` has that of each step, for error messages and profiles. Unless `threads` is 0, the
    plan runs only while the pool has that many.
    """
    steps = list(steps)
    places: dict[Buffer, tuple[int, int]] = {}  # base and byte offset
    for handle in inputs:
        places[handle.buffer] = (len(places) + 1, 0)
    # One write-back must not change what another reads.
    sources = {
        position: _copied(handle, steps) if handle.buffer in places else handle
        for position, handle in (write_backs or {}).items()
    }
    for handle in results:
        if handle.buffer in places or not _is_whole_temporary(handle):
            handle = _copied(handle, steps)
        places[handle.buffer] = (len(places) + 1, 0)

    shared = updated_in_place(steps, inputs, sources, places.keys())
    bases = len(places)
    places.update((source, places[target]) for source, target in shared.items())

    uses = [step.handles for step in steps] + [list(sources.values())]
    fixed, arena_bytes = _place_the_rest(uses, places, bases)
    launches = [step for step in steps if isinstance(step, Launch)]
    scratch_bytes = max((s.tasks * aligned(s.scratch_bytes) for s in launches), default=0)
    work = _STEP_ELEMENTS * len(steps)
    work += sum([h.numel for handles in uses for h in handles if h is not None])

    if work > _MOST_BYTES // 8 or arena_bytes > _MOST_BYTES:
        _check_countable(uses, arena_bytes)

    def operand(handle: HostTensorHandle | None) -> tuple[object, ...] | None:
        if handle is None:
            return None
        base, start = places[handle.buffer]
        offset = start + handle.offset * handle.dtype.itemsize
        return base, offset, handle.shape, handle.strides, handle.dtype

    plan = _C.Plan(
        [(handle.shape, handle.dtype) for handle in inputs],
        [(handle.shape, handle.dtype) for handle in results],
        fixed,
        [(list(map(operand, uses[i])), *_action(step)) for i, step in enumerate(steps)],
        [(position, operand(handle)) for position, handle in sources.items()],
        _first_use(shared, uses),
        arena_bytes,
        scratch_bytes,
        threads,
        work < _BRIEF_ELEMENTS and all(launch.tasks == 1 for launch in launches),
        _Blame(steps, origins),
    )
    return Lowered(plan, arena_bytes, scratch_bytes)


def _check_countable(uses: Sequence[Sequence[HostTensorHandle | None]], arena_bytes: int) -> None:
    """Python's sizes have no bound, but the native loop's would wrap around."""
    for handle in [handle for handles in uses for handle in handles if handle is not None]:
        if handle.numel * handle.dtype.itemsize >= 1 << 63:
            raise ShapeError(f"shape {handle.shape} has too many elements")
    if arena_bytes > _MOST_BYTES:
        raise OutOfMemoryError(f"cannot allocate {arena_bytes} bytes for a program's intermediates")


def _first_use(
    buffers: Collection[Buffer], uses: Sequence[Sequence[HostTensorHandle | None]]
) -> int:
    """From the first step that updates an input in place, Ctrl-C must wait for the plan's end."""
    for index, handles in enumerate(uses if buffers else ()):
        if any(handle is not None and handle.buffer in buffers for handle in handles):
            return index
    return len(uses)


def _is_whole_temporary(handle: HostTensorHandle) -> bool:
    """Whether the steps can fill the buffer directly in a result's tensor."""
    fills = handle.numel * handle.dtype.itemsize == handle.buffer.nbytes
    return fills and handle.buffer.memory is None and handle.is_contiguous


def _copied(handle: HostTensorHandle, steps: list[Step]) -> HostTensorHandle:
    copy = handle.temporary_like()
    steps.append(CopyStep(handle, copy))
    return copy


def _place_the_rest(
    uses: Sequence[Sequence[HostTensorHandle | None]],
    places: dict[Buffer, tuple[int, int]],
    bases: int,
) -> tuple[list[_C.Tensor], int]:
    """Fills in `places`. Returns the tensors of the buffers that have one, and the arena's size."""
    fixed: list[_C.Tensor] = []
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, handles in enumerate(uses):
        for handle in handles:
            if handle is None or (buffer := handle.buffer) in places:
                continue
            if buffer.memory is None:
                first.setdefault(buffer, index)
                last[buffer] = index
            else:
                fixed.append(buffer.memory)
                places[buffer] = (bases + len(fixed), 0)
    offsets, size = place([Lifetime(b.nbytes, index, last[b]) for b, index in first.items()])
    places.update((buffer, (_ARENA, at)) for buffer, at in zip(first, offsets, strict=True))
    return fixed, size


def _action(step: Step) -> tuple[str, tuple[object, ...]]:
    if isinstance(step, KernelStep):
        op = step.parameters
        return "kernel", (op.op_type, op.values(), step.promoted, len(step.outputs))
    if isinstance(step, LayerStep):
        weight = step.transposed, step.weight_address, step.packings
        return "layer", (step.window, *weight, *step.activation)
    if isinstance(step, CopyStep):
        return "copy", ()
    blocks = -(-step.rows // step.row_multiple)
    ends = [
        min(blocks * i // step.tasks * step.row_multiple, step.rows) for i in range(step.tasks + 1)
    ]
    tasks = [
        (ends[i], ends[i + 1], [i if size is TASK_INDEX else size for size in step.sizes])
        for i in range(step.tasks)
    ]
    return "launch", (step.address, aligned(step.scratch_bytes), tasks)


class _Blame:
    """Words a step's failure. The native plan holds it, and with it the steps' generated code."""

    def __init__(self, steps: Sequence[Step], origins: Sequence[Origin]) -> None:
        self._steps = steps
        self.origins = origins

    def __call__(self, index: int, cause: str) -> str:
        step = self._steps[index]
        data = self.origins[index].data if index < len(self.origins) else None
        return blame(cause, step.fallible if isinstance(step, Launch) else (), data)


def blame(cause: str, suspects: Sequence[OpDesc], data: QueueDescriptor | None) -> str:
    """The message of a fault in one of the `suspects`, or without any, in a workload."""
    if suspects:
        names = " or ".join(dict.fromkeys(op.type for op in suspects))
        return f"{names}: {cause}{_at([op.source for op in suspects])}"
    return f"{data.title}: {cause}{_at([data.source])}" if data else cause


def _at(sources: Sequence[SourceLine | None]) -> str:
    return "".join(f"\n  at {source}" for source in dict.fromkeys(sources) if source)
