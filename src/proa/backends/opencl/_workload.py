"""The base of the OpenCL workloads, and the table of those that are written for one op."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, cast

from numpy.typing import NDArray

from proa._exchange import from_numpy
from proa.autograd._recorder import paused
from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._generated_loops import copy
from proa.backends.opencl._handles import ClTensorHandle, frozen, resident
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._pool import Block
from proa.backends.opencl._sequence import LaunchSequence
from proa.backends.opencl._tuner import Tuner
from proa.ir import OpDesc
from proa.rules.dtypes import DType
from proa.runtime import (
    BaseWorkload,
    ConstTensorHandle,
    ITensorHandle,
    QueueDescriptor,
    QueueDescriptorWithParameters,
)
from proa.runtime._lowering import Origin
from proa.runtime._queue_descriptors import as_group

if TYPE_CHECKING:
    from proa.backends.opencl._backend import ClBackend

Q = TypeVar("Q", bound=QueueDescriptor)
OneOp: TypeAlias = QueueDescriptorWithParameters[Any]
C = TypeVar("C")
W = TypeVar("W", bound="type[ClBaseWorkload[Any]]")


class ClBaseWorkload(BaseWorkload[Q]):
    """Launches of OpenCL kernels, on the device that has the output handles.

    `inputs` has a handle on that device, or None, for each tensor argument of the op; a
    `ConstTensorHandle` is uploaded once. `parameters` are canonical: no dim is negative. Inputs are
    dense unless `takes_view` says otherwise. Outputs are dense, and overlap no input.
    """

    parameters: Any = None
    # The inputs that kernels read as 32-bit words, so that the device need not have their dtypes.
    reads_as_words: ClassVar[tuple[int, ...]] = ()
    checks_inputs: ClassVar[bool] = False  # and so is configured even if its outputs are empty

    def __init__(self, data: Q) -> None:
        super().__init__(data)
        self._owner = self._owner_of_outputs()
        self.backend, self.device = self._owner.name, self._owner.device
        self.origin = Origin(self.backend, data)
        self.outputs = cast("Sequence[ClTensorHandle]", data.outputs)
        self.launches: list[Launch] = []
        self._sequence: LaunchSequence | None = None
        with self.device:
            given = (
                data.operands() if isinstance(data, QueueDescriptorWithParameters) else data.inputs
            )
            self.inputs: list[Any] = [handle and self._reached(handle) for handle in given]
            by_hand = all(output.memory.block for output in self.outputs)
            if by_hand:
                self._check_by_hand()
            if self.checks_inputs or any(output.numel for output in self.outputs):
                self.inputs = [
                    self.dense(x) if x and not self.takes_view(position) else x
                    for position, x in enumerate(self.inputs)
                ]
                launches = self.configure()  # which may add copies to `self.launches`
                self.launches += launches
            if by_hand:
                self._bind_by_hand()

    @classmethod
    def why_not(cls, op: OpDesc, device: ClDevice) -> str | None:
        """Why the class cannot run `op`, whose dtypes the device has. Sizes may be symbolic."""
        return None

    @classmethod
    def refusal(cls, op: OpDesc, device: ClDevice) -> str | None:
        read = [x for i, x in enumerate(op.inputs) if x and i not in cls.reads_as_words]
        reasons = (device.why_not(value.dtype) for value in (*read, *op.outputs))
        return next(filter(None, reasons), None) or cls.why_not(op, device)

    def takes_view(self, position: int) -> bool:
        """Whether the kernels read this input through its strides and offset."""
        return False

    @abstractmethod
    def configure(self) -> Sequence[Launch]:
        """The launches that fill the outputs, of which some has elements."""

    def execute(self) -> None:
        if self._sequence is None:
            raise RuntimeError(f"{self.data.title}: its handles have memory only inside a network")
        with self.device:
            self._sequence.run([cast(Block, memory.block) for memory in self._given])

    def temporary(self, shape: Sequence[int], dtype: DType) -> ClTensorHandle:
        """Keeps its contents from the first launch that names it to the last."""
        return ClTensorHandle(self._owner, shape, dtype)

    def table(self, array: NDArray[Any]) -> ClTensorHandle:
        """A constant with the contents of a NumPy array."""
        with paused():
            return frozen(self._owner.to_device(from_numpy(array)))

    def dense(self, input: ClTensorHandle, dtype: DType | None = None) -> ClTensorHandle:
        """An input without strides, in `dtype`. A copy, if it takes one, is made first."""
        dtype = dtype or input.dtype
        if input.is_dense and input.dtype is dtype:
            return input

        def make() -> tuple[ClTensorHandle, Sequence[Launch]]:
            target = self.temporary(input.shape, dtype)
            return target, copy(input, target)

        if input.is_constant and input.numel * input.dtype.itemsize <= input.memory.nbytes:
            return self.derived(input, ("dense", dtype), make)
        target, launches = make()
        self.launches += launches
        return target

    def derived(
        self,
        constant: ClTensorHandle,
        key: Hashable,
        make: Callable[[], tuple[ClTensorHandle, Sequence[Launch]]],
    ) -> ClTensorHandle:
        """Something computed from a constant, such as a packed weight, once for all plans.

        `make` gives a temporary, and the launches that fill it from constants.
        """
        known = constant.memory.derived
        assert known is not None, "only a constant has derived forms"
        key = (key, constant.shape, constant.strides, constant.offset)
        if key not in known:
            handle, launches = make()
            handle.allocate()
            LaunchSequence(self.device, [(launch, self.origin) for launch in launches]).run(())
            known[key] = frozen(handle)
        return cast(ClTensorHandle, known[key])

    def tune(
        self,
        key: object,
        candidates: Sequence[C],
        make_launches: Callable[[C], Sequence[Launch]],
        work: int | None = None,
    ) -> Sequence[Launch]:
        """The launches of the fastest candidate that fits the device and its own kernels' limits.

        The `repr` of `key` and `candidates` names the problem on disk. One of little `work`, in
        arithmetic operations, gets the first that fits; so put the best guess first.
        """
        if work is None:
            work = sum([handle.numel for handle in (*self.inputs, *self.outputs) if handle])
        tuner = Tuner(self.device, self.origin, candidates, make_launches)
        return tuner.choose((type(self).__name__, key), work)

    def _validate(self) -> None:
        if isinstance(self.data, QueueDescriptorWithParameters):
            self.parameters = self.data.canonical_parameters()
            known = [
                name for name, classes in WORKLOADS.items() if isinstance(self, tuple(classes))
            ]
            if known and self.parameters.op_type not in known:
                raise TypeError(f"{self.data.title}: {type(self).__name__} runs only {known}")
        elif any(type(self) in classes for classes in WORKLOADS.values()):
            raise TypeError(
                f"{type(self).__name__} takes one op, but no {type(self.data).__name__}"
            )
        else:
            self.data.validate()

    def _owner_of_outputs(self) -> ClBackend:
        outputs = self.data.outputs
        for handle in outputs:
            if not isinstance(handle, ClTensorHandle):
                raise TypeError(f"{self.data.title}: opencl cannot reach the memory of {handle}")
        return cast(ClTensorHandle, outputs[0]).backend

    def _reached(self, handle: ITensorHandle) -> ClTensorHandle:
        if isinstance(handle, ConstTensorHandle):
            return resident(handle, self._owner)
        if not isinstance(handle, ClTensorHandle) or handle.backend.device is not self.device:
            raise TypeError(
                f"{self.data.title}: {self.backend} cannot reach the memory of {handle}"
            )
        return handle

    def _check_by_hand(self) -> None:
        memories = [self._reached(x).memory for x in (*self.inputs, *self.outputs) if x]
        if not all(memory.block for memory in memories):
            raise RuntimeError(f"{self.data.title}: an input has memory only inside a network")
        for position, output in enumerate(self.outputs):
            if memories.count(output.memory) > 1 or not output.is_dense or output.is_constant:
                raise ValueError(
                    f"{self.data.title}: output {position} needs contiguous memory of its own"
                )
        if reason := self._refusal_by_hand():
            raise NotImplementedError(f"{self.data.title} is not on {self.backend}: {reason}")

    def _refusal_by_hand(self) -> str | None:
        if not isinstance(self.data, QueueDescriptorWithParameters):
            return None
        return self.refusal(as_group(self.data).block.ops[0], self.device)

    def _bind_by_hand(self) -> None:
        # A network that updates a handle gives it another block.
        handles = [handle for launch in self.launches for handle in launch.handles]
        self._given = list({handle.memory: None for handle in handles if handle.memory.block})
        launches = [(launch, self.origin) for launch in self.launches]
        self._sequence = LaunchSequence(self.device, launches, self._given)


WORKLOADS: dict[str, list[type[ClBaseWorkload[Any]]]] = {}


def runs(*op_types: str) -> Callable[[W], W]:
    """Registers a workload class. An op goes to the first of its classes that does not refuse it.

    A fused op that all refuse is taken as its parts.
    """

    def register(cls: W) -> W:
        for op_type in op_types:
            WORKLOADS.setdefault(op_type, []).append(cls)
        return cls

    return register
