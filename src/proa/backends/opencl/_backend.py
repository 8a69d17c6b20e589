"""The `opencl` backend: which ops it takes, and which workload each gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from proa import compiler
from proa._C import Tensor
from proa.backends.opencl import _platforms
from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._fused import ClFusedWorkload
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._stage import ClStage
from proa.backends.opencl._workload import WORKLOADS, ClBaseWorkload
from proa.compiler.opencl import missing_dtype
from proa.ir import OpDesc, Program, Value
from proa.rules.dtypes import DType
from proa.runtime import (
    ConstTensorHandle,
    GroupQueueDescriptor,
    QueueDescriptor,
    QueueDescriptorWithParameters,
)
from proa.runtime._constants import StageConstants
from proa.runtime._devices import DeviceBackend
from proa.runtime._queue_descriptors import as_group

_opened: dict[int, ClDevice] = {}


class ClBackend(DeviceBackend):
    """The device with that index in `device_names()`; without one, a GPU if there is any."""

    def __init__(self, index: int | None = None) -> None:
        self.name = "opencl" if index is None else f"opencl:{index}"
        index = _platforms.preferred_index() if index is None else index
        if index not in _opened:
            _opened[index] = ClDevice(_platforms.all_devices()[index])
        self.device = _opened[index]

    @property
    def device_name(self) -> str:
        return self.device.name

    @classmethod
    def device_names(cls) -> list[str]:
        return [_platforms.describe(device) for device in _platforms.all_devices()]

    def why_not(self, op: OpDesc) -> str | None:
        if compiler.is_fusible(op):
            lacking = self.device.lacking
            if lacking and (dtype := missing_dtype(op, lacking)):
                return self.device.why_not(dtype)
            return compiler.why_not_generated(op)
        reasons = [cls.refusal(op, self.device) for cls in WORKLOADS.get(op.type, ())]
        if None in reasons:
            return None
        return reasons[-1] if reasons else "it has no OpenCL kernel"

    def wants_whole(self, op: OpDesc) -> bool:
        return op.type in WORKLOADS and self.why_not(op) is None

    def group(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        own = {
            op: 0 for op in program.ops if assignment[op] == self.name and compiler.is_fusible(op)
        }
        return compiler.partition(program, own) if own else program.ops

    def create_handle(self, shape: Sequence[int], dtype: DType) -> ClTensorHandle:
        if any(size < 0 for size in shape):
            raise ValueError(f"create_handle: sizes must not be negative, but are {tuple(shape)}")
        return ClTensorHandle(self, shape, dtype).allocate().clear()

    def to_device(self, tensor: Tensor) -> ClTensorHandle:
        handle = ClTensorHandle(self, tensor.shape, tensor.dtype).allocate()
        handle.upload(tensor)
        return handle

    def create_constant(self, tensor: Tensor) -> ConstTensorHandle:
        # A queue descriptor takes a frozen weight in this form. Its first workload uploads it.
        return ConstTensorHandle.adopt(tensor)

    def create_workload(self, data: QueueDescriptor) -> ClBaseWorkload[Any]:
        if isinstance(data, QueueDescriptorWithParameters):
            group = as_group(data)
            (op,) = group.block.ops
            for cls in WORKLOADS.get(op.type, ()):
                if cls.refusal(op, self.device) is None:
                    return cls(data)
            data = group
        if not isinstance(data, GroupQueueDescriptor):
            raise TypeError(f"opencl takes an op or a group of ops, but no {type(data).__name__}")
        return ClFusedWorkload(data)

    def create_stage(
        self,
        ops: Sequence[OpDesc],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: Mapping[int, Value],
        constant: StageConstants,
    ) -> ClStage:
        return ClStage(self, ops, inputs, outputs, updates, constant)

    def synchronize(self) -> None:
        self.device.synchronize()
