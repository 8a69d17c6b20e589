"""Tensors in an OpenCL device's memory."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from proa import _C
from proa._C import Tensor
from proa._errors import ShapeError
from proa._exchange import raw_elements
from proa.backends.opencl._platforms import cl
from proa.backends.opencl._pool import Memory
from proa.ir import contiguous_strides
from proa.rules.dtypes import DType
from proa.runtime._devices import DeviceTensorHandle
from proa.runtime._feeds import as_tensor, check_type
from proa.runtime._handles import ConstTensorHandle

if TYPE_CHECKING:
    from proa.backends.opencl._backend import ClBackend

# Up to this size an upload copies its data aside, so that it need not wait for the device.
_STAGED_BYTES = 4 << 20


class ClTensorHandle(DeviceTensorHandle):
    """Device memory, from `backend.create_handle`.

    Inside a network it may be a view, whose `strides` and `offset` count elements of `memory`.
    """

    backend: ClBackend

    def __init__(self, backend: ClBackend, shape: Sequence[int], dtype: DType) -> None:
        self.backend = backend
        self.shape = tuple(shape)
        self.dtype = dtype
        self.offset = 0
        self.memory = Memory(math.prod(self.shape) * dtype.itemsize)
        self._strides: tuple[int, ...] | None = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return self._strides or cast("tuple[int, ...]", contiguous_strides(self.shape))

    @property
    def is_dense(self) -> bool:
        """Whether it is contiguous, and starts where its memory does."""
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return 0 in self.shape or (self.offset == 0 and all(n == 1 or a == b for n, a, b in axes))

    @property
    def is_constant(self) -> bool:
        return self.memory.derived is not None

    def view(self, shape: Sequence[int], strides: Sequence[int] | None, offset: int = 0) -> Self:
        """The same memory, from `offset` elements further on. Without `strides`, contiguous."""
        view = object.__new__(type(self))
        view.backend, view.dtype, view.memory = self.backend, self.dtype, self.memory
        view.shape, view.offset = tuple(shape), self.offset + offset
        view._strides = None if strides is None else tuple(strides)
        return view

    def broadcast(self, shape: Sequence[int]) -> Self:
        own = [step * (size != 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - len(own)) + own)

    def reshaped(self, shape: Sequence[int]) -> Self:
        if math.prod(shape) != self.numel or (self._strides and not self.is_dense):
            raise ShapeError(f"reshaped: {self} cannot be seen in the shape {tuple(shape)}")
        return self.view(shape, None)

    def allocate(self) -> Self:
        """Gives the handle memory of its own, with whatever was in it."""
        with self.backend.device as device:
            self.memory.block = device.pool.take(self.memory.nbytes)
        return self

    def clear(self) -> Self:
        if self.memory.nbytes:
            with self.backend.device as device:
                device.with_room(lambda: device.zero(self._buffer("clear"), self.memory.nbytes))
        return self

    def upload(self, data: object) -> None:
        tensor = as_tensor("upload: data", data, self.dtype)
        check_type("upload: data", tensor, self.shape, self.dtype, {})
        if self.is_constant:
            raise TypeError("upload: the handle is a constant")
        buffer = self._buffer("upload")
        if not self.memory.nbytes:
            return
        waits = self.memory.nbytes > _STAGED_BYTES
        elements = raw_elements(_C.with_values(tensor, "upload"))
        staged = np.ascontiguousarray(elements) if waits else elements.copy()
        with self.backend.device as device:
            event = device.with_room(
                lambda: cl.enqueue_copy(device.queue, buffer, staged, is_blocking=waits)
            )
            if not waits:
                device.submitted([event])

    def download(self) -> Tensor:
        buffer, tensor = self._buffer("download"), _C.empty(self.shape, self.dtype)
        if self.numel:
            with self.backend.device as device:
                device.read(raw_elements(tensor), buffer)
        return tensor

    def _buffer(self, action: str) -> cl.Buffer:
        if self.memory.block is None or (self._strides and not self.is_dense):
            raise RuntimeError(f"{action}: {self} has memory only while its network runs")
        return self.memory.block.buffer


_resident: weakref.WeakKeyDictionary[ConstTensorHandle, dict[ClBackend, ClTensorHandle]]
_resident = weakref.WeakKeyDictionary()


def resident(constant: ConstTensorHandle, backend: ClBackend) -> ClTensorHandle:
    """The device's copy of a constant, which is made once and lives as long as the constant."""
    copies = _resident.setdefault(constant, {})
    if backend not in copies:
        copies[backend] = frozen(backend.to_device(constant.download()))
        copies[backend].weak = constant.weak
    return copies[backend]


def frozen(handle: ClTensorHandle) -> ClTensorHandle:
    handle.memory.derived = {}
    return handle
