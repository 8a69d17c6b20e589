"""Launches of the loops that the compiler generates."""

from __future__ import annotations

import numpy as np

from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Argument, Launch, Local, Status
from proa.backends.opencl._source import bits_of
from proa.compiler import Buffer, View, opencl
from proa.compiler.opencl import GridCall, GridTarget
from proa.rules import dtypes
from proa.rules.scalar import Fault

_GROUP_SIZE = 256


def target_of(device: ClDevice) -> GridTarget:
    group_size = min(_GROUP_SIZE, device.max_group_size, device.max_group_shape[0])
    return GridTarget(
        device.is_gpu,
        device.compute_units,
        max(4 * device.vector_width, 0 if device.is_gpu else 16),
        1 << group_size.bit_length() - 1,
        device.local_bytes,
        device.max_argument_bytes,
        device.lacking,
    )


def view_of(handle: ClTensorHandle) -> View:
    buffer = Buffer(handle.memory.nbytes // handle.dtype.itemsize, handle.dtype)
    return View(buffer, handle.shape, handle.strides, handle.offset)


def copy(source: ClTensorHandle, target: ClTensorHandle) -> list[Launch]:
    """Broadcasts and converts. Both may have any strides."""
    device = target.backend.device
    views = [view_of(source).broadcast(target.shape), view_of(target)]
    if source.dtype is target.dtype:
        views = [_as_bits(view, device) for view in views]
    handles = {view.buffer: handle for view, handle in zip(views, (source, target), strict=True)}
    calls = opencl.schedule_copy(views[0], views[1], target_of(device))
    return [launch_of(call, handles, call.group_sizes[0]) for call in calls]


def _as_bits(view: View, device: ClDevice) -> View:
    """So that one kernel moves all dtypes of a size, even one that the device lacks."""
    dtype = bits_of(view.dtype)
    if dtype not in device.lacking:
        return view._replace(buffer=Buffer(view.buffer.size, dtype))
    words, strides = Buffer(2 * view.buffer.size, dtypes.int32), [2 * s for s in view.strides]
    return View(words, (*view.shape, 2), (*strides, 1), 2 * view.offset)


def launch_of(call: GridCall, handles: dict[Buffer, ClTensorHandle], group_size: int) -> Launch:
    kernel = opencl.print_kernel(call.kernel, len(call.arguments))
    arguments: list[Argument] = [handles[buffer] for buffer in call.buffers]
    arguments += [
        np.uint64(number % (1 << 64)) if size == 8 else np.uint32(number % (1 << 32))
        for number, size in zip(call.arguments, kernel.argument_sizes, strict=True)
    ]
    arguments += [Local(group_size * dtype.itemsize) for dtype in call.kernel.scratch]
    if call.fallible:
        arguments.append(Status(_explain, call.fallible))
    group = (group_size, 1)
    return Launch(
        kernel.source,
        kernel.name,
        arguments,
        call.items,
        group,
        may_shrink=True,
        shares_program=True,
    )


def _explain(fault: int, *_: int) -> Exception:
    assert fault == Fault.ZERO_DIVISION, "indices are checked by the kernels that use them"
    return ZeroDivisionError("integer division by zero")
