"""One OpenCL device: its limits, its queue, and all that its workloads share."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

from proa._errors import OutOfMemoryError
from proa.backends.opencl._platforms import (
    OUT_OF_MEMORY,
    check_not_forked,
    cl,
    describe,
    is_out_of_memory,
    why_unusable,
)
from proa.backends.opencl._pool import Pool
from proa.backends.opencl._programs import Programs
from proa.rules import dtypes
from proa.rules.dtypes import DType
from proa.runtime._backend import UnavailableError

T = TypeVar("T")

# The host may be this many runs and uploads ahead of the device.
_MOST_PENDING = 32
_LONGEST_FILL = 1 << 30  # bytes; NVIDIA's driver hangs or fails on a fill of 2 GiB


class ClDevice:
    """All work goes through one queue, in order. `with device:` takes that queue for one thread."""

    def __init__(self, device: cl.Device) -> None:
        self.name = describe(device)
        if reason := why_unusable(device):
            raise UnavailableError(f"{self.name} cannot be used: {reason}")
        self.raw = device
        self.identity = f"{self.name} {device.version} {device.platform.version}"
        self.extensions = frozenset(device.extensions.split())
        self.is_gpu = device.type & ~cl.device_type.DEFAULT != cl.device_type.CPU
        self.has_float64 = "cl_khr_fp64" in self.extensions
        self.has_int64 = device.profile == "FULL_PROFILE" or "cles_khr_int64" in self.extensions
        # Whether float32 division and square roots can be asked to round correctly.
        exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.rounds_division = bool(device.single_fp_config & exact)
        # Otherwise local memory is ordinary memory, and copying to it gains nothing.
        self.has_local_memory = device.local_mem_type == cl.device_local_mem_type.LOCAL
        self.local_bytes: int = device.local_mem_size
        self.compute_units: int = device.max_compute_units
        self.max_group_size: int = device.max_work_group_size
        self.max_group_shape: tuple[int, ...] = tuple(device.max_work_item_sizes)
        self.max_argument_bytes: int = device.max_parameter_size
        self.vector_width: int = device.preferred_vector_width_float  # 1 on most GPUs
        self.is_simulator = "Oclgrind" in device.platform.name

        self._lock = threading.RLock()
        self._pending: deque[Sequence[cl.Event]] = deque()
        try:
            self.context = cl.Context([device])
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self.queue = cl.CommandQueue(self.context, device, timed)
        except cl.Error as error:
            raise UnavailableError(f"{self.name} cannot be opened: {error}") from None
        self.pool = Pool(self)
        self.programs = Programs(self)
        self.tuned: dict[str, int] = {}
        self.seconds_tuned = 0.0
        _devices.add(self)

    def why_not(self, dtype: DType) -> str | None:
        """Why kernels cannot compute in `dtype`. Memory can hold any."""
        if dtype is dtypes.float64 and not self.has_float64:
            return f"{self.name} has no float64 (cl_khr_fp64)"
        if dtype is dtypes.int64 and not self.has_int64:
            return f"{self.name} has no int64 (cles_khr_int64)"
        return None

    @property
    def lacking(self) -> frozenset[DType]:
        return frozenset(filter(self.why_not, (dtypes.int64, dtypes.float64)))

    def with_room(self, action: Callable[[], T]) -> T:
        """If the driver is out of memory, frees what the pool only keeps, and tries once more.

        A driver has less memory to give than it reports, and most take it on a buffer's first use.
        """
        try:
            return action()
        except cl.Error as error:
            if not is_out_of_memory(error):
                raise
        gc.collect()
        self.pool.release_unused()
        self.queue.finish()  # a buffer lives as long as a command that uses it
        return action()

    def zero(self, buffer: cl.Buffer, nbytes: int) -> None:
        pattern = bytes(4 if nbytes % 4 == 0 else 1)
        for start in range(0, nbytes, _LONGEST_FILL):
            size = min(nbytes - start, _LONGEST_FILL)
            cl.enqueue_fill_buffer(self.queue, buffer, pattern, start, size)

    def read(self, target: NDArray[Any], buffer: cl.Buffer) -> None:
        """Waits for all that is queued."""
        self.with_room(lambda: cl.enqueue_copy(self.queue, target, buffer))
        self._retire(0)

    def submitted(self, events: Sequence[cl.Event]) -> None:
        """Starts the work of `events`, and waits if the device is far behind."""
        self.queue.flush()
        self._pending.append(events)
        self._retire(_MOST_PENDING)

    def synchronize(self) -> None:
        with self:
            self.queue.finish()
            self._retire(0)

    def _retire(self, kept: int) -> None:
        """Only its own event need tell that a command failed: later ones may run on garbage."""
        pending = self._pending
        while len(pending) > kept:
            events = pending.popleft()
            try:
                cl.wait_for_events(events)
            except cl.Error:
                code = min([int(event.command_execution_status) for event in events])
                if code >= 0:
                    raise
                kind = OutOfMemoryError if code in OUT_OF_MEMORY else RuntimeError
                raise kind(
                    f"{self.name} gave up a kernel or a copy with the OpenCL status {code}, "
                    "so what it has computed since is not valid"
                ) from None

    def __enter__(self) -> Self:
        check_not_forked()
        self._lock.acquire()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if error and is_out_of_memory(error):
            self.pool.release_unused()
            raise OutOfMemoryError(f"{self.name} is out of memory: {error}") from None


_devices: weakref.WeakSet[ClDevice] = weakref.WeakSet()


def _abandon_devices() -> None:
    """A forked child must not even free what its parent's driver made."""
    for device in _devices:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    _devices.clear()


@atexit.register
def _finish_queues() -> None:
    """A driver that is unloaded in the middle of its work may crash."""
    for device in list(_devices):
        with suppress(cl.Error):
            device.queue.finish()


os.register_at_fork(after_in_child=_abandon_devices)
