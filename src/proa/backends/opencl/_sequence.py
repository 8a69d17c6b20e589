"""Launches that are bound to their kernels and memory, and run one after another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from proa import _C
from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Launch, Local, Status
from proa.backends.opencl._platforms import cl
from proa.backends.opencl._pool import Block, Memory, Pool
from proa.profiler._profile import add_span, is_profiling
from proa.runtime import QueueDescriptor
from proa.runtime._lowering import Origin, blame

_STATUS_WORDS = 4  # of 64 bits: which launch it was, and three details
_SLACK = 8  # a value takes no block that is more than this many times its size


class LimitError(RuntimeError):
    """A launch asks for more than its kernel can have on this device."""


class _Bound(NamedTuple):
    kernel: cl.Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    origin: Origin


class LaunchSequence:
    """Every argument is set once, but for the memories in `given`, whose blocks each run names.

    Memory that is not `given` and has no block holds an intermediate value. Make and run a sequence
    inside `with device:`.
    """

    def __init__(
        self,
        device: ClDevice,
        launches: Iterable[tuple[Launch, Origin]],
        given: Sequence[Memory] = (),
    ) -> None:
        self._device = device
        todo = [(launch, origin) for launch, origin in launches if 0 not in launch.global_size]
        device.programs.build_together(x.source for x, _ in todo if x.shares_program)
        self._positions = {memory: position for position, memory in enumerate(given)}
        self._blocks = self._placed([launch for launch, _ in todo])
        self._changing: list[tuple[cl.Kernel, int, int]] = []  # with argument and position
        self._reporters: list[tuple[Status, QueueDescriptor]] = []
        self._status: Block | None = None
        self._bound = [self._bind(launch, origin) for launch, origin in todo]

    def run(self, blocks: Sequence[Block]) -> None:
        """Returns at once, unless there is a fault to look for or a profile is being taken."""
        if not self._bound:
            return
        # No launch writes to an input, so a sequence that broke off can start again.
        events = self._device.with_room(lambda: self.enqueue(blocks))
        self._device.submitted(events)
        if is_profiling():
            self._report_times(events)
        if self._status:
            self._check(self._status)

    def enqueue(self, blocks: Sequence[Block]) -> list[cl.Event]:
        queue, launch = self._device.queue, cl.enqueue_nd_range_kernel
        if self._status:
            self._device.zero(self._status.buffer, 4)
        for kernel, argument, position in self._changing:
            kernel.set_arg(argument, blocks[position].buffer)
        return [launch(queue, kernel, total, group) for kernel, total, group, _ in self._bound]

    def _placed(self, launches: Sequence[Launch]) -> dict[Memory, Block]:
        uses = [
            [m for h in launch.handles if (m := h.memory) not in self._positions]
            for launch in launches
        ]
        fixed = {memory: memory.block for each in uses for memory in each if memory.block}
        passing = [[memory for memory in each if memory not in fixed] for each in uses]
        slack = 1 if self._device.is_simulator else _SLACK
        return fixed | _by_liveness(passing, self._device.pool, slack)

    def _bind(self, launch: Launch, origin: Origin) -> _Bound:
        group = fitted_group(self._device, launch)
        kernel = self._device.programs.kernel(launch.source, launch.name)
        values: list[Any] = []
        for argument in launch.arguments:
            if isinstance(argument, Status):
                self._status = self._status or self._device.pool.take(8 * _STATUS_WORDS)
                self._reporters.append((argument, origin.data))
                values += [self._status.buffer, np.int32(len(self._reporters))]
            elif isinstance(argument, ClTensorHandle):
                position = self._positions.get(argument.memory)
                if position is not None:
                    self._changing.append((kernel, len(values), position))
                values.append(self._blocks[argument.memory].buffer if position is None else None)
            else:
                values.append(_plain(argument, origin))
        if len(values) != kernel.num_args:
            raise TypeError(f"{launch.name} takes {kernel.num_args} arguments, not {len(values)}")
        for index, value in enumerate(values):
            kernel.set_arg(index, value)
        total = [-(-n // size) * size for n, size in zip(launch.global_size, group, strict=True)]
        return _Bound(kernel, tuple(total), group, origin)

    def _check(self, status: Block) -> None:
        words = np.empty(_STATUS_WORDS, np.int64)
        self._device.read(words, status.buffer)
        low_halves = words.view(np.int32)[::2]
        if reporter := int(low_halves[0]):
            (explain, suspects), data = self._reporters[reporter - 1]
            error = explain(*(words if self._device.has_int64 else low_halves)[1:].tolist())
            raise type(error)(blame(str(error), suspects, data))

    def _report_times(self, events: Sequence[cl.Event]) -> None:
        self._device.synchronize()
        shift = _C.trace_time() - events[-1].profile.end  # from the device's clock to the host's
        spans: dict[Origin, tuple[int, int]] = {}
        for bound, event in zip(self._bound, events, strict=True):
            begin, _ = spans.get(bound.origin, (event.profile.start, 0))
            spans[bound.origin] = (begin, event.profile.end)
        for origin, (begin, end) in spans.items():
            add_span(origin.data, origin.backend, begin + shift, end + shift)


def fitted_group(device: ClDevice, launch: Launch) -> tuple[int, ...]:
    """The launch's local size, within its kernel's limits. Raises `LimitError`."""
    most, local_bytes = device.programs.limits(launch.source, launch.name)
    most, local_bytes = min(most, device.max_group_size), local_bytes + launch.local_bytes
    first, *rest = launch.local_size
    room = min(most // math.prod(rest), device.max_group_shape[0])
    while launch.may_shrink and first > max(room, 1):
        first //= 2
    if first > room or local_bytes > device.local_bytes or launch.exceeds_limits(device):
        raise LimitError(
            f"{launch.name} needs groups of {tuple(launch.local_size)} with {local_bytes} bytes of "
            f"local memory, but {device.name} gives it {most} work-items and {device.local_bytes}"
        )
    return (first, *rest)


def _plain(argument: Local | np.generic | float | None, origin: Origin) -> object:
    if argument is None or isinstance(argument, np.generic):
        return argument
    if isinstance(argument, Local):
        return cl.LocalMemory(max(argument.nbytes, 1))
    if isinstance(argument, float):
        with np.errstate(over="ignore"):
            return np.float32(argument)
    if not -(1 << 31) <= argument < 1 << 31:
        raise OverflowError(f"{origin.data.title}: {argument} is too large for a kernel's int")
    return np.int32(argument)


def _by_liveness(uses: Sequence[Sequence[Memory]], pool: Pool, slack: int) -> dict[Memory, Block]:
    """Memories that no launch needs at the same time share a block.

    Each block is a buffer of its own, since a device limits the size of one far below its memory.
    """
    last = {memory: index for index, each in enumerate(uses) for memory in each}
    sizes: list[int] = []
    free: dict[int, list[int]] = {}  # the slots of each size
    slots: dict[Memory, int] = {}
    for index, each in enumerate(uses):
        for memory in each:
            if memory in slots:
                continue
            size = pool.rounded(memory.nbytes)
            fitting = [n for n, held in free.items() if held and size <= n <= slack * size]
            if fitting:
                slots[memory] = free[min(fitting)].pop()
            else:
                slots[memory] = len(sizes)
                sizes.append(size)
        for memory in dict.fromkeys(each):
            if last[memory] == index:
                free.setdefault(sizes[slots[memory]], []).append(slots[memory])
    seen: Counter[int] = Counter()
    blocks = []
    for size in sizes:
        blocks.append(pool.scratch(size, seen[size]))
        seen[size] += 1
    return {memory: blocks[slot] for memory, slot in slots.items()}
