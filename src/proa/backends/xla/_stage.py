"""A stage is one executable, and one workload."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from proa import _debug
from proa._errors import OutOfMemoryError
from proa.backends.xla._handles import XlaTensorHandle
from proa.backends.xla._jaxlib import Buffer
from proa.backends.xla._printer import Module, print_module, type_of
from proa.ir import Block, Builder, TensorType, Value, emit
from proa.profiler._profile import is_profiling, timed
from proa.rules.dtypes import int64
from proa.runtime._constants import StageConstants
from proa.runtime._devices import DeviceTensorHandle, IStage
from proa.runtime._handles import ConstTensorHandle
from proa.runtime._queue_descriptors import (
    GroupQueueDescriptor,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    as_value,
)
from proa.runtime._workloads import BaseWorkload, IWorkload

if TYPE_CHECKING:
    from proa.backends.xla._backend import XlaBackend


class XlaStage(IStage):
    def __init__(
        self,
        backend: XlaBackend,
        block: Block,
        updates: Mapping[int, Value],
        constant: StageConstants | None = None,
    ) -> None:
        self._backend, device = backend, backend.device
        with _debug.timed(f"{backend.name}: printing {len(block.ops)} ops"):
            self.module = module = print_module(block, updates, constant, device.platform)
        _debug.show(_debug.Level.CODE, "StableHLO", lambda: module.text)
        with _debug.timed(f"{backend.name}: compiling"):
            self.executable = device.compile(module.text)
        self.workloads = [XlaWorkload(backend, block, module)] if block.ops else []
        self._constants = [
            cast(Any, constant)(key).laid_out(device, steps) for key, steps in module.constants
        ]
        self._types = list(map(type_of, block.outputs))
        self._updated = list(updates)
        types = self._types + [type_of(block.inputs[position]) for position in updates]
        types += [((3,), int64)] * bool(module.checks)
        self._handlers = list(map(device.result_handler, types))
        self._smallest = min(range(len(types)), key=lambda i: math.prod(types[i][0]), default=0)
        self._has_run = False

    def run(self, inputs: Sequence[DeviceTensorHandle]) -> list[DeviceTensorHandle]:
        handles = cast("Sequence[XlaTensorHandle]", inputs)
        if not is_profiling() or not self.workloads:
            return self._run(handles)
        self._backend.synchronize()
        with timed(self.workloads[0], self._backend.name):
            outputs = self._run(handles)
            self._backend.synchronize()
        return outputs

    def _run(self, inputs: Sequence[XlaTensorHandle]) -> list[DeviceTensorHandle]:
        backend, count = self._backend, len(self._types)
        if not self._has_run:
            self._check_room()
        buffers = [handle.memory for handle in inputs] + self._constants
        updated, results = [inputs[position] for position in self._updated], list[Buffer]()
        try:
            self.executable.launch(buffers, self._handlers, results)
        except (RuntimeError, ValueError) as error:
            if not isinstance(error, OutOfMemoryError):
                for handle in inputs:
                    handle.check_is_held()
            raise
        finally:
            list(map(setattr, updated, itertools.repeat("memory"), results[count:]))
        self._has_run = True
        if self.module.checks:
            number, *details = backend.device.read(results[-1]).tolist()
            if number:
                raise self.module.checks[number - 1].failure(details)
        elif results:
            backend.device.note_launch(results[self._smallest])
        return [
            XlaTensorHandle(backend, shape, dtype, buffer)
            for (shape, dtype), buffer in zip(self._types, results, strict=False)
        ]

    def _check_room(self) -> None:
        """A launch that fails has already given away the inputs that it was to update."""
        nbytes = self.executable.nbytes
        if not self._backend.device.has_room(nbytes):
            raise OutOfMemoryError(f"xla: the device has no room for a program's {nbytes:,} bytes")


class XlaWorkload(IWorkload):
    """What a stage runs, as networks and profiles list it."""

    def __init__(self, backend: XlaBackend, block: Block, module: Module) -> None:
        self.backend, self.module = backend.name, module
        inputs, outputs = (
            [XlaTensorHandle(backend, *type_of(value), None) for value in values]
            for values in (block.inputs, block.outputs)
        )
        self.source = next((op.source for op in block.ops if op.source), None)
        self.data = GroupQueueDescriptor(inputs, outputs, block, source=self.source)

    @property
    def op_types(self) -> tuple[str, ...]:
        return self.data.op_types

    def execute(self) -> None:
        raise RuntimeError(f"{self!r} has memory only while its network runs")


class XlaOpWorkload(BaseWorkload[QueueDescriptor]):
    """A workload that was built by hand."""

    def __init__(self, backend: XlaBackend, data: QueueDescriptor) -> None:
        self.backend = backend.name
        super().__init__(data)
        if not isinstance(data, QueueDescriptorWithParameters):
            raise TypeError(f"{data.title}: {backend.name} needs an op's parameters")
        handles = data.operands()
        for handle in (*handles, *data.outputs):
            is_own = isinstance(handle, XlaTensorHandle) and handle.backend is backend
            if not is_own and not isinstance(handle, ConstTensorHandle | None):
                raise TypeError(f"{data.title}: {backend.name} cannot reach the memory of {handle}")
        self._inputs = [
            handle if isinstance(handle, XlaTensorHandle) else backend.to_device(handle.download())
            for handle in filter(None, handles)
        ]
        values = [None if handle is None else as_value(handle) for handle in handles]
        with Builder(Block(list(filter(None, values)))) as builder:
            types = [TensorType(handle.shape, handle.dtype) for handle in data.outputs]
            builder.block.outputs += emit(tuple(values), data.canonical_parameters(), types)
        self._stage = XlaStage(backend, builder.block, {})

    def execute(self) -> None:
        results = self._stage.run(self._inputs)
        for output, result in zip(self.data.outputs, results, strict=True):
            cast(XlaTensorHandle, output).memory = cast(XlaTensorHandle, result).memory
