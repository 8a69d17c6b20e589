"""The backend: it takes every op whole, so that an error names the op that the user wrote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import cast

from proa._C import Tensor
from proa._machine import processor_name
from proa.backends.xla import _jaxlib, _printer
from proa.backends.xla._handles import XlaConstant, XlaTensorHandle
from proa.backends.xla._jaxlib import Device
from proa.backends.xla._stage import XlaOpWorkload, XlaStage
from proa.backends.xla._text import Type
from proa.ir import Block, Builder, OpDesc, Value, ops
from proa.rules.dtypes import DType
from proa.runtime._constants import StageConstants
from proa.runtime._devices import DeviceBackend, IStage
from proa.runtime._queue_descriptors import QueueDescriptor
from proa.runtime._workloads import IWorkload


class XlaBackend(DeviceBackend):
    def __init__(self, index: int | None = None) -> None:
        self.name = "xla" if index is None else f"xla:{index}"
        self._index = index or 0
        self.device = Device(self._index)
        self.stage_of = functools.lru_cache(256)(self._stage_of)

    @property
    def device_name(self) -> str:
        return self.device_names()[self._index]

    @classmethod
    def device_names(cls) -> Sequence[str]:
        return [
            processor_name() if device.platform == "cpu" else device.device_kind
            for device in _jaxlib.devices()
        ]

    def wants_whole(self, op: OpDesc) -> bool:
        return True

    def why_not(self, op: OpDesc) -> str | None:
        return _printer.why_not(op)

    def takes_control_flow(self, op: OpDesc) -> bool:
        return self.why_not(op) is None

    def create_handle(self, shape: Sequence[int], dtype: DType) -> XlaTensorHandle:
        return cast(XlaTensorHandle, self.stage_of(ops.full, (), tuple(shape), 0, dtype).run(())[0])

    def to_device(self, tensor: Tensor) -> XlaTensorHandle:
        memory = self.device.upload(_jaxlib.elements_of(tensor), tensor.dtype)
        return XlaTensorHandle(self, tuple(tensor.shape), tensor.dtype, memory)

    def create_constant(self, tensor: Tensor) -> XlaConstant:
        return XlaConstant.adopt(tensor)

    def create_stage(
        self,
        ops: Sequence[OpDesc],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: Mapping[int, Value],
        constant: StageConstants,
    ) -> IStage:
        return XlaStage(self, Block(list(inputs), list(ops), list(outputs)), updates, constant)

    def create_workload(self, data: QueueDescriptor) -> IWorkload:
        return XlaOpWorkload(self, data)

    def synchronize(self) -> None:
        self.device.synchronize()

    def _stage_of(
        self, op: Callable[..., Value], types: Sequence[Type], *parameters: Hashable
    ) -> XlaStage:
        with Builder(Block([Value(*type_) for type_ in types])) as builder:
            builder.block.outputs.append(op(*builder.block.inputs, *parameters))
        return XlaStage(self, builder.block, {})
