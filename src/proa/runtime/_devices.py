"""Backends whose tensors stay in a device's memory, from one stage or run to the next."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias, cast

from proa._C import Tensor
from proa.ir import OpDesc, Value
from proa.rules.dtypes import DType
from proa.runtime._backend import Backend
from proa.runtime._constants import StageConstants
from proa.runtime._handles import ITensorHandle
from proa.runtime._workloads import IWorkload


class DeviceTensorHandle(ITensorHandle):
    """A contiguous tensor in the memory of `backend`'s device."""

    backend: DeviceBackend

    @abstractmethod
    def reshaped(self, shape: Sequence[int]) -> Self:
        """The same elements, which may be in the same memory."""


class IStage(ABC):
    """Consecutive ops of one device. The stage owns the memory of their intermediate values."""

    workloads: Sequence[IWorkload]

    @abstractmethod
    def run(self, inputs: Sequence[DeviceTensorHandle]) -> list[DeviceTensorHandle]:
        """The outputs, each with memory of its own. Several threads may call it at once.

        An input that is updated is passed only once. It has its new contents afterwards, or its
        old ones after an error. Unless there is a fault to check for, the device may still be busy.
        """


class DeviceBackend(Backend):
    """Runs whole stages on handles that the runtime keeps, and copies only at their borders."""

    @abstractmethod
    def create_handle(self, shape: Sequence[int], dtype: DType) -> DeviceTensorHandle: ...

    def to_device(self, tensor: Tensor) -> DeviceTensorHandle:
        """A copy of a host tensor, which may have any strides."""
        handle = self.create_handle(tuple(tensor.shape), tensor.dtype)
        handle.upload(tensor)
        return handle

    def create_constant(self, tensor: Tensor) -> ITensorHandle:
        return self.to_device(tensor)

    @abstractmethod
    def create_stage(
        self,
        ops: Sequence[OpDesc],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: Mapping[int, Value],
        constant: StageConstants,
    ) -> IStage:
        """`updates` has, by its position, the value that an input is to hold after a run.

        Shapes are concrete. There may be no ops, and an output or update may be any value: an
        input, a constant, or one that is listed twice.
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until the device has done all that it was given."""


class Mirrored:
    """What a loop reads in every turn and never changes. It is copied to each memory only once."""

    def __init__(self, original: Stored) -> None:
        self.shape: tuple[int, ...] = original.shape
        self.dtype: DType = original.dtype
        self.at = functools.cache(functools.partial(moved, original))


Stored: TypeAlias = Tensor | DeviceTensorHandle | Mirrored
STORED = (Tensor, DeviceTensorHandle, Mirrored)


def on_host(stored: Stored) -> Tensor:
    if isinstance(stored, Tensor):
        return stored.cpu() if stored._device else stored
    return cast(Tensor, stored.at(None)) if isinstance(stored, Mirrored) else stored.download()


def moved(stored: Stored, device: DeviceBackend | None) -> Tensor | DeviceTensorHandle:
    """In the device's memory, or without one in the host's. It is copied only if it must be."""
    if isinstance(stored, DeviceTensorHandle) and stored.backend is device:
        return stored
    if isinstance(stored, Mirrored):
        return stored.at(device)
    return device.to_device(on_host(stored)) if device else on_host(stored)
