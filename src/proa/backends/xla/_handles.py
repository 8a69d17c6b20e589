"""Handles on XLA's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

from proa._C import Tensor
from proa._cached import cached_property
from proa.backends.xla._jaxlib import Buffer, Device, elements_of
from proa.backends.xla._text import Sizes, Steps
from proa.ir import ops
from proa.rules.dtypes import DType
from proa.runtime._devices import DeviceTensorHandle
from proa.runtime._feeds import as_tensor, check_type
from proa.runtime._handles import ConstTensorHandle

if TYPE_CHECKING:
    from proa.backends.xla._backend import XlaBackend


class XlaTensorHandle(DeviceTensorHandle):
    """No two handles share a buffer, since an update gives its buffer away."""

    backend: XlaBackend

    def __init__(self, backend: XlaBackend, shape: Sizes, dtype: DType, memory: Buffer) -> None:
        self.backend, self.shape, self.dtype, self.memory = backend, shape, dtype, memory

    def upload(self, data: object) -> None:
        tensor = as_tensor("upload: data", data, self.dtype)
        check_type("upload: data", tensor, self.shape, self.dtype, {})
        self.memory = self.backend.device.upload(elements_of(tensor), self.dtype)

    def download(self) -> Tensor:
        self.check_is_held()
        return self.backend.device.download(self.memory, self.dtype)

    def reshaped(self, shape: Sequence[int]) -> Self:
        stage = self.backend.stage_of(ops.reshape, ((self.shape, self.dtype),), tuple(shape))
        return cast(Self, stage.run([self])[0])

    def check_is_held(self) -> None:
        if self.memory.is_deleted():
            raise RuntimeError(
                f"xla: a tensor of shape {self.shape} was lost when the device failed to update it"
            )


class XlaConstant(ConstTensorHandle):
    """It is uploaded once for each layout that a stage asks for."""

    def laid_out(self, device: Device, steps: Steps) -> Buffer:
        if steps not in self._layouts:
            assert self.buffer.memory is not None
            elements = elements_of(self.buffer.memory)
            for function, argument in steps:
                elements = function(elements, argument)
            self._layouts[steps] = device.upload(elements.copy() if steps else elements, self.dtype)
        return self._layouts[steps]

    @cached_property
    def _layouts(self) -> dict[Steps, Buffer]:
        return {}
