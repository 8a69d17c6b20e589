"""Chooses among a workload's ways to run by timing them, once for each device and problem."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from proa import _debug
from proa._debug import Level
from proa._errors import OutOfMemoryError
from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._platforms import cl
from proa.backends.opencl._programs import BuildError
from proa.backends.opencl._sequence import LaunchSequence, LimitError, fitted_group
from proa.compiler._cache import cached
from proa.runtime._lowering import Origin

C = TypeVar("C")

_LEAST_WORK = 1 << 22  # arithmetic operations; less takes about as long as a launch does
_SECONDS_FOR_EACH = 2.0
_SECONDS_IN_ALL = 20.0
_TIMED_RUNS = 3
_MARGIN = 0.95  # a later candidate has to be faster by more than noise


class _OutOfTimeError(Exception):
    """What is chosen without timing must not be kept for later processes."""


class Tuner(Generic[C]):
    """`candidates` come with the best guess first. Those beyond the device's limits are skipped."""

    def __init__(
        self,
        device: ClDevice,
        origin: Origin,
        candidates: Sequence[C],
        make_launches: Callable[[C], Sequence[Launch]],
    ) -> None:
        self._device = device
        self._origin = origin
        self.candidates = candidates
        self._make_launches = make_launches

    def choose(self, key: object, work: int) -> Sequence[Launch]:
        device = self._device
        first, launches = next(self.fitting())
        if work < _LEAST_WORK or first == len(self.candidates) - 1 or not _budget():
            return launches
        sources = [launch.source for launch in launches]
        description = f"opencl tuning {device.identity} {(key, self.candidates, sources)!r}"
        if description not in device.tuned:
            try:
                device.tuned[description] = int(cached(description, self._fastest))
            except (_OutOfTimeError, OutOfMemoryError):
                device.tuned[description] = first
        best = device.tuned[description]
        return launches if best == first else next(self.fitting([best, first]))[1]

    def fitting(self, order: Sequence[int] = ()) -> Iterator[tuple[int, Sequence[Launch]]]:
        """The position and launches of each candidate that the device can run; at least one."""
        failure: Exception = LimitError(
            f"{self._origin.data.title}: none of {self.candidates} fits {self._device.name}"
        )
        found = False
        for position in order or range(len(self.candidates)):
            launches = self._make_launches(self.candidates[position])
            if any(launch.exceeds_limits(self._device) for launch in launches):
                continue
            try:
                for launch in launches:
                    if not launch.may_shrink and 0 not in launch.global_size:
                        fitted_group(self._device, launch)
            except (LimitError, BuildError) as error:
                # Some compilers refuse a kernel for needing too many registers or too much memory.
                _debug.show(Level.TIMINGS, f"left out {self.candidates[position]}: {error}")
                failure = error
                continue
            found = True
            yield position, launches
        if not found:
            raise failure

    def _fastest(self) -> bytes:
        device, start = self._device, time.monotonic()
        if device.seconds_tuned >= _budget():
            raise _OutOfTimeError
        deadline = start + min(_SECONDS_FOR_EACH, _budget() - device.seconds_tuned)
        times: dict[int, float] = {}
        for position, launches in self.fitting():
            times[position] = self._time(launches, deadline)
            if time.monotonic() > deadline and len(times) > 1:
                break
        device.seconds_tuned += time.monotonic() - start
        best = next(iter(times))
        for position, nanoseconds in times.items():
            best = position if nanoseconds < _MARGIN * times[best] else best
        shown = {repr(self.candidates[i]): f"{t / 1000:.0f} us" for i, t in times.items()}
        _debug.show(Level.TIMINGS, f"tuned {self._origin.data.title}: {shown}")
        return str(best).encode()

    def _time(self, launches: Sequence[Launch], deadline: float) -> float:
        """On zeros in place of all that is not constant, so no handle changes."""
        device = self._device
        memories = list({h.memory for x in launches for h in x.handles if not h.is_constant})
        with device:  # which makes the driver's lack of memory an `OutOfMemoryError`
            blocks = [device.pool.take(memory.nbytes) for memory in memories]
            for block in blocks:
                device.zero(block.buffer, block.buffer.size)
        best = math.inf
        # A driver may find out only now that a kernel needs more than the device has.
        with suppress(LimitError, cl.Error):
            sequence = LaunchSequence(device, [(x, self._origin) for x in launches], memories)
            for run in range(_TIMED_RUNS):
                events = sequence.enqueue(blocks)
                device.queue.finish()
                best = min(best, sum([event.profile.end - event.profile.start for event in events]))
                if run and time.monotonic() > deadline:
                    break
        return best


def _budget() -> float:
    setting = os.environ.get("PROA_OPENCL_TUNING_SECONDS")
    try:
        seconds = float(setting or _SECONDS_IN_ALL)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"PROA_OPENCL_TUNING_SECONDS must be 0 or more, but is {setting!r}")
    return seconds
