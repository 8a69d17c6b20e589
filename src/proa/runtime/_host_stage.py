"""Consecutive ops of host backends, as one native plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from proa.ir import OPS, OpDesc, Value
from proa.runtime._backend import Backend
from proa.runtime._constants import Constants
from proa.runtime._handles import HostTensorHandle
from proa.runtime._lowering import Origin, lower
from proa.runtime._queue_descriptors import QueueDescriptor, queue_descriptor
from proa.runtime._steps import CopyStep, Step
from proa.runtime._workloads import HostWorkload, IWorkload

Sizes = tuple[int, ...]


class HostStage:
    def __init__(
        self,
        ops: Sequence[tuple[OpDesc, Backend]],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        write_backs: Mapping[int, Value],
        constants: Constants,
        threads: int,
    ) -> None:
        self.workloads: list[IWorkload] = []
        self._constants = constants
        self._steps: list[Step] = []
        self._origins: list[Origin] = []
        self._handles: dict[Value, HostTensorHandle] = {}
        fed = [self._define(value) for value in inputs]
        for op, backend in ops:
            self._add(op, backend)
        results = [self._handle(value) for value in outputs]
        self.native, self.arena_bytes, self.scratch_bytes = lower(
            self._steps,
            inputs=fed,
            results=results,
            write_backs={position: self._handle(v) for position, v in write_backs.items()},
            origins=self._origins,
            threads=threads,
        )
        self.run = self.native.run

    def _add(self, op: OpDesc, backend: Backend) -> None:
        inputs = [None if value is None else self._handle(value, backend) for value in op.inputs]
        if (info := OPS.get(op.type)) and info.strides:
            assert inputs[0] is not None
            self._handles[op.outputs[0]] = self._view(op, inputs[0], backend)
            return
        outputs = [self._define(value) for value in op.outputs]
        workload = backend.create_workload(queue_descriptor(op, inputs, outputs))
        if not isinstance(workload, HostWorkload):
            raise TypeError(f"{op.type}: {backend.name} must make a HostWorkload, not {workload}")
        self._append(workload)

    def _append(self, workload: HostWorkload[QueueDescriptor]) -> None:
        self.workloads.append(workload)
        self._steps += workload.steps
        self._origins += [Origin(workload.backend, workload.data)] * len(workload.steps)

    def _view(self, op: OpDesc, base: HostTensorHandle, backend: Backend) -> HostTensorHandle:
        info, (output,) = OPS[op.type], op.outputs
        strides_of = cast("Callable[..., Sizes]", info.strides)
        offset_of = cast("Callable[..., int]", info.offset)
        shape, arguments = cast(Sizes, output.shape), info.bind(op.inputs, op.descriptor)
        strides = strides_of(*arguments, base.strides)
        if len(strides) == len(shape):
            view = base.view(shape, strides, offset_of(*arguments, base.strides))
        else:
            view = HostTensorHandle(shape, base.dtype)
            self._append(_CopiedView(queue_descriptor(op, [base], [view]), backend.name))
        view.weak = output.weak
        return view

    def _define(self, value: Value) -> HostTensorHandle:
        handle = self._handles[value] = HostTensorHandle(cast(Sizes, value.shape), value.dtype)
        handle.weak = value.weak
        return handle

    def _handle(self, value: Value, backend: Backend | None = None) -> HostTensorHandle:
        handle = self._handles.get(value) or self._constants.handle(value, backend)
        assert isinstance(handle, HostTensorHandle)
        return handle


class _CopiedView(HostWorkload[QueueDescriptor]):
    """A reshape that the input's strides cannot express."""

    def __init__(self, data: QueueDescriptor, backend: str) -> None:
        self.backend = backend
        super().__init__(data)

    def configure(self) -> Sequence[Step]:
        (source,), (target,) = self.inputs, self.outputs
        assert source is not None
        return [CopyStep(source, target.view(source.shape, source.temporary_like().strides))]
