"""Runs each op with the kernel that eager mode uses, so both give the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from proa.ir import OPS, OpDesc
from proa.runtime import QueueDescriptor, QueueDescriptorWithParameters
from proa.runtime._backend import HostBackend
from proa.runtime._handles import HostTensorHandle
from proa.runtime._queue_descriptors import as_value
from proa.runtime._steps import KernelStep, Step
from proa.runtime._workloads import HostWorkload


class CpuWorkload(HostWorkload[QueueDescriptorWithParameters[Any]]):
    """Any op that has a kernel."""

    backend = "cpu"

    def _validate(self) -> None:
        self._parameters = self.data.canonical_parameters()

    def configure(self) -> Sequence[Step]:
        info = OPS[self._parameters.op_type]
        if not info.has_kernel:
            raise ValueError(f"{info.name}: has no kernel of its own; load it in a program")
        if all(0 in output.shape for output in self.outputs):
            return []
        inputs = cast("list[HostTensorHandle | None]", self.data.operands())
        promoted = self.outputs[0].dtype
        if info.kind == "predicate" and info.promote:
            promoted = info.promote(*[as_value(handle) for handle in inputs if handle])
        return [KernelStep(self._parameters, promoted, inputs, self.outputs)]


class CpuBackend(HostBackend):
    name = "cpu"

    def why_not(self, op: OpDesc) -> str | None:
        info = OPS.get(op.type)
        return None if info and (info.has_kernel or info.strides) else "it has no kernel"

    def wants_whole(self, op: OpDesc) -> bool:
        return OPS[op.type].has_kernel

    def create_workload(self, data: QueueDescriptor) -> CpuWorkload:
        if not isinstance(data, QueueDescriptorWithParameters):
            raise TypeError(f"cpu runs one op at a time, and takes no {type(data).__name__}")
        return CpuWorkload(data)
