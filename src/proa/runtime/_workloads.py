"""Workloads: one op, or one group of ops, ready to run on a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar, cast

from proa.runtime._handles import HostTensorHandle, ITensorHandle
from proa.runtime._lowering import Origin, lower
from proa.runtime._queue_descriptors import QueueDescriptor
from proa.runtime._steps import Step

Q = TypeVar("Q", bound=QueueDescriptor)


class IWorkload(ABC):
    """Work that is ready to run. `backend` is the name of the backend that made it."""

    backend: str

    @property
    @abstractmethod
    def op_types(self) -> tuple[str, ...]:
        """The ops that it computes, in order."""

    @abstractmethod
    def execute(self) -> None:
        """Reads the input handles and fills the output handles."""

    def __repr__(self) -> str:
        return f"<{self.backend} workload: {', '.join(self.op_types)}>"


class BaseWorkload(IWorkload, Generic[Q]):
    """Validates its queue descriptor when constructed. Subclasses configure themselves then too."""

    def __init__(self, data: Q) -> None:
        self.data = data
        self._validate()

    def _validate(self) -> None:
        self.data.validate()

    @property
    def op_types(self) -> tuple[str, ...]:
        return self.data.op_types


class HostWorkload(BaseWorkload[Q]):
    """A workload made of native steps. A network runs the steps of many in one native loop.

    Inputs may have any strides. Outputs are contiguous, and overlap no input.
    """

    def __init__(self, data: Q) -> None:
        super().__init__(data)
        handles = [handle for handle in (*data.inputs, *data.outputs) if handle is not None]
        for handle in handles:
            if not isinstance(handle, HostTensorHandle):
                raise TypeError(f"{data.title}: {self.backend} cannot reach the memory of {handle}")
        self.inputs = cast("Sequence[HostTensorHandle | None]", data.inputs)
        self.outputs = cast("Sequence[HostTensorHandle]", data.outputs)
        self.steps = self.configure()
        self._plan = None
        if all(output.buffer.memory is not None for output in self.outputs):
            self._check_by_hand(handles)
            self._plan = lower(
                self.steps, origins=[Origin(self.backend, data)] * len(self.steps)
            ).plan

    @abstractmethod
    def configure(self) -> Sequence[Step]:
        """The steps. A temporary that they share is a new `HostTensorHandle(shape, dtype)`."""

    def execute(self) -> None:
        if self._plan is None:
            raise RuntimeError(f"{self.data.title}: its handles have memory only inside a network")
        self._plan.run(())

    def _check_by_hand(self, handles: Sequence[ITensorHandle]) -> None:
        hosted = cast("Sequence[HostTensorHandle]", handles)
        buffers = [handle.buffer for handle in hosted]
        for handle in hosted:
            handle.check_has_memory(self.data.title)
        for position, output in enumerate(self.outputs):
            if buffers.count(output.buffer) > 1 or not output.is_contiguous:
                raise ValueError(
                    f"{self.data.title}: output {position} needs contiguous memory of its own"
                )
