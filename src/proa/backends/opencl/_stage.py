"""Consecutive ops of an OpenCL device, as one sequence of launches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from proa.backends.opencl._generated_loops import copy
from proa.backends.opencl._handles import ClTensorHandle, resident
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._pool import Block, Memory
from proa.backends.opencl._sequence import LaunchSequence
from proa.backends.opencl._workload import ClBaseWorkload
from proa.ir import OPS, OpDesc, Value
from proa.runtime import ConstTensorHandle, QueueDescriptor
from proa.runtime._constants import StageConstants
from proa.runtime._devices import DeviceTensorHandle, IStage
from proa.runtime._lowering import Origin
from proa.runtime._queue_descriptors import queue_descriptor

if TYPE_CHECKING:
    from proa.backends.opencl._backend import ClBackend


class _CopyOfResult(QueueDescriptor):
    op_types = ("copy of a result",)


class ClStage(IStage):
    """Results are written to blocks from the pool. An update then swaps its input's block for one.

    So nothing is copied, and an error leaves every input as it was.
    """

    def __init__(
        self,
        backend: ClBackend,
        ops: Sequence[OpDesc],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        updates: Mapping[int, Value],
        constant: StageConstants,
    ) -> None:
        self._backend = backend
        changes = {at: value for at, value in updates.items() if value is not inputs[at]}
        self._updated = list(changes)
        with backend.device:
            builder = _Builder(backend, constant)
            given = [builder.define(value).memory for value in inputs]
            for op in ops:
                builder.add(op)
            results = [builder.result(value) for value in (*outputs, *changes.values())]
            given += [handle.memory for handle in results]
            self._sequence = LaunchSequence(backend.device, builder.launches, given)
        self.workloads = builder.workloads
        self._outputs = results[: len(outputs)]
        self._result_bytes = [handle.memory.nbytes for handle in results]

    def run(self, inputs: Sequence[DeviceTensorHandle]) -> list[DeviceTensorHandle]:
        memories = [handle.memory for handle in cast("Sequence[ClTensorHandle]", inputs)]
        with self._backend.device as device:
            fresh = list(map(device.pool.take, self._result_bytes))
            self._sequence.run(cast("list[Block]", [m.block for m in memories]) + fresh)
            for position, block in zip(self._updated, fresh[len(self._outputs) :], strict=True):
                memories[position].block = block
        results: list[DeviceTensorHandle] = []
        for model, block in zip(self._outputs, fresh, strict=False):
            handle = ClTensorHandle(self._backend, model.shape, model.dtype)
            handle.memory.block = block
            results.append(handle)
        return results


class _Builder:
    def __init__(self, backend: ClBackend, constant: StageConstants) -> None:
        self._backend = backend
        self._constant = constant
        self._handles: dict[Value, ClTensorHandle] = {}
        self._unclaimed: set[Memory] = set()  # what workloads fill, and no result is yet
        self.workloads: list[ClBaseWorkload[Any]] = []
        self.launches: list[tuple[Launch, Origin]] = []

    def define(self, value: Value) -> ClTensorHandle:
        handle = ClTensorHandle(self._backend, cast("tuple[int, ...]", value.shape), value.dtype)
        handle.weak = value.weak
        self._handles[value] = handle
        return handle

    def add(self, op: OpDesc) -> None:
        if view := self._view(op):
            self._handles[op.outputs[0]] = view
            return
        inputs = [
            None if x is None else self._handles.get(x) or self._constant(x) for x in op.inputs
        ]
        outputs = list(map(self.define, op.outputs))
        workload = self._backend.create_workload(queue_descriptor(op, inputs, outputs))
        self._unclaimed.update(handle.memory for handle in outputs)
        self.workloads.append(workload)
        self.launches += [(launch, workload.origin) for launch in workload.launches]

    def result(self, value: Value) -> ClTensorHandle:
        """A handle on the whole of a memory that is no input's and no other result's."""
        handle = self._on_device(value)
        fills = handle.numel * handle.dtype.itemsize == handle.memory.nbytes
        if handle.memory in self._unclaimed and fills and handle.is_dense:
            self._unclaimed.remove(handle.memory)
            return handle
        result = ClTensorHandle(self._backend, handle.shape, handle.dtype)
        origin = Origin(self._backend.name, _CopyOfResult([handle], [result]))
        self.launches += [(launch, origin) for launch in copy(handle, result)]
        return result

    def _on_device(self, value: Value) -> ClTensorHandle:
        if value in self._handles:
            return self._handles[value]
        return resident(cast(ConstTensorHandle, self._constant(value)), self._backend)

    def _view(self, op: OpDesc) -> ClTensorHandle | None:
        """The op's result, if it is its input with other strides."""
        info = OPS.get(op.type)
        if info is None or info.strides is None or info.offset is None:
            return None
        source, output = self._on_device(op.operands[0]), op.outputs[0]
        arguments = (*info.bind(op.inputs, op.descriptor), source.strides)
        shape, strides = cast(
            "tuple[tuple[int, ...], ...]", (output.shape, info.strides(*arguments))
        )
        if len(strides) != len(shape):
            return None
        view = source.view(shape, strides, cast(int, info.offset(*arguments)))
        view.weak = output.weak
        return view
