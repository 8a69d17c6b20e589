"""Consecutive ops of a plain `Backend`, between uploads and downloads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from proa._C import Tensor
from proa.ir import OpDesc, Value
from proa.profiler._profile import timed
from proa.runtime._backend import Backend
from proa.runtime._constants import Constants
from proa.runtime._handles import ITensorHandle
from proa.runtime._locks import ForkSafeLock
from proa.runtime._queue_descriptors import queue_descriptor
from proa.runtime._workloads import IWorkload


class CopyingStage:
    def __init__(
        self,
        ops: Sequence[OpDesc],
        backend: Backend,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        constants: Constants,
    ) -> None:
        self.workloads: list[IWorkload] = []
        handles: dict[Value, ITensorHandle] = {}

        def define(value: Value) -> ITensorHandle:
            handle = backend.create_handle(cast("tuple[int, ...]", value.shape), value.dtype)
            handle.weak = value.weak
            handles[value] = handle
            return handle

        def find(value: Value) -> ITensorHandle:
            return handles.get(value) or constants.handle(value, backend)

        self._uploads = [define(value) for value in inputs]
        for op in ops:
            read = [None if value is None else find(value) for value in op.inputs]
            written = [define(value) for value in op.outputs]
            self.workloads.append(backend.create_workload(queue_descriptor(op, read, written)))
        self._downloads = [handles[value] for value in outputs]
        self._lock = ForkSafeLock()  # every run uses the same handles

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with self._lock.held:
            for handle, tensor in zip(self._uploads, inputs, strict=True):
                handle.upload(tensor)
            for workload in self.workloads:
                with timed(getattr(workload, "data", workload), workload.backend):
                    workload.execute()
            return [handle.download() for handle in self._downloads]
