"""Queue descriptors: all that a workload needs to know about its op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, cast

from proa._C import get_default_dtype
from proa._errors import DTypeError, ShapeError
from proa.ir import CONTROL_FLOW, OPS, BaseDescriptor, Block, OpDesc, SourceLine, TensorType, Value
from proa.ir._generated.descriptors import LogSoftmaxDescriptor, TransposeConvolution2dDescriptor
from proa.rules.types import Type
from proa.runtime._handles import ConstTensorHandle, ITensorHandle

D = TypeVar("D", bound=BaseDescriptor)


@dataclass(eq=False)
class QueueDescriptor:
    """The handles that a workload reads and writes. An absent optional input is None."""

    inputs: Sequence[ITensorHandle | None]
    outputs: Sequence[ITensorHandle]
    source: SourceLine | None = field(default=None, kw_only=True)
    _op = cast("OpDesc | None", None)  # of a program, that it was made for

    @property
    def op_types(self) -> tuple[str, ...]:
        return ()

    def validate(self) -> None:
        """Raises an error that names the op and the cause, unless the parts go together."""
        for position, handle in enumerate(self.inputs):
            if handle is not None and not isinstance(handle, ITensorHandle):
                raise self._not_a_handle(f"input {position}", handle)
        for position, handle in enumerate(self.outputs):
            if not isinstance(handle, ITensorHandle):
                raise self._not_a_handle(f"output {position}", handle)
            if isinstance(handle, ConstTensorHandle):
                raise ValueError(f"{self.title}: output {position} is a read-only constant")

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(self.op_types)) or type(self).__name__

    def _not_a_handle(self, name: str, found: object) -> TypeError:
        return TypeError(f"{self.title}: {name} must be a handle, but is a {type(found).__name__}")


@dataclass(eq=False)
class GroupQueueDescriptor(QueueDescriptor):
    """Ops that a backend has grouped. The handles go with the block's inputs and outputs."""

    block: Block

    @property
    def op_types(self) -> tuple[str, ...]:
        return tuple([op.type for op in self.block.walk()])

    def validate(self) -> None:
        super().validate()
        handles = [*self.inputs, *self.outputs]
        found = [None if handle is None else (handle.shape, handle.dtype) for handle in handles]
        expected = [value.type for value in (*self.block.inputs, *self.block.outputs)]
        if found != expected:
            raise ShapeError(f"{self.title}: the block has {expected}, but the handles {found}")


@dataclass(eq=False)
class QueueDescriptorWithParameters(QueueDescriptor, Generic[D]):
    """One op. `inputs` are its tensor arguments in order; absent ones may be left off the end."""

    parameters: D
    _parameters_type: ClassVar[type[BaseDescriptor]] = BaseDescriptor

    @property
    def op_types(self) -> tuple[str, ...]:
        return (self.parameters.op_type,)

    def operands(self) -> list[ITensorHandle | None]:
        """A handle, or None, for each tensor argument of the rule."""
        return self._padded(list(self.inputs))

    def validate(self) -> None:
        self.canonical_parameters()

    def canonical_parameters(self) -> D:
        """Validates, and gives the parameters as kernels take them: no negative dims, no -1."""
        parameters, expected = self.parameters, self._parameters_type
        if not isinstance(parameters, expected) or getattr(parameters, "op_type", "") not in OPS:
            raise TypeError(
                f"{type(self).__name__}: parameters must be an op's {expected.__name__}, "
                f"but are {parameters!r}"
            )
        super().validate()
        info = OPS[parameters.op_type]
        values = [None if h is None else as_value(h) for h in self.operands()]
        try:
            canonical, types = info.infer(*info.bind(values, parameters))
        except (ValueError, TypeError, IndexError) as error:
            raise type(error)(f"{info.name}: {error}") from None
        self._check_outputs(types, values)
        return cast(D, canonical)

    def _padded(self, handles: list[ITensorHandle | None]) -> list[ITensorHandle | None]:
        arguments = _tensor_arguments(self.parameters.op_type)
        if arguments and arguments[0][1] is Type.TENSORS:
            arguments *= len(handles)
        if len(handles) > len(arguments):
            raise ValueError(f"{self.title}: has {len(handles)} inputs, but takes {len(arguments)}")
        handles += [None] * (len(arguments) - len(handles))
        for (name, type_), handle in zip(arguments, handles, strict=True):
            if handle is None and type_ is not Type.OPTIONAL:
                raise ValueError(f"{self.title}: there is no handle for {name}")
        return handles

    def _check_outputs(self, types: Sequence[TensorType], values: list[Value | None]) -> None:
        if len(self.outputs) != len(types):
            raise ValueError(
                f"{self.title}: has {len(self.outputs)} outputs, but gives {len(types)}"
            )
        for position, (handle, (shape, dtype)) in enumerate(zip(self.outputs, types, strict=True)):
            if handle.shape != shape:
                raise ShapeError(
                    f"{self.title}: output {position} has shape {handle.shape}, "
                    f"but the inputs give {shape}"
                )
            if handle.dtype is dtype:
                continue
            # The default dtype may have changed since the op was recorded.
            defaulted = dtype is get_default_dtype() and "dtype" not in self.parameters.fields
            given = any(v and v.dtype.is_floating_point and not v.weak for v in values)
            if given or not defaulted or not handle.dtype.is_floating_point:
                raise DTypeError(
                    f"{self.title}: output {position} is {handle.dtype.name}, "
                    f"but the inputs give {dtype.name}"
                )


@dataclass(eq=False)
class LogSoftmaxQueueDescriptor(QueueDescriptorWithParameters[LogSoftmaxDescriptor]):
    """`log_softmax`, with one input and one output."""

    _parameters_type = LogSoftmaxDescriptor


@dataclass(eq=False)
class TransposeConvolution2dQueueDescriptor(
    QueueDescriptorWithParameters[TransposeConvolution2dDescriptor]
):
    """`conv_transpose2d`. A weight or bias that can still change is input 1 or 2 instead."""

    weight: ConstTensorHandle | None = None
    bias: ConstTensorHandle | None = None
    _parameters_type = TransposeConvolution2dDescriptor

    def operands(self) -> list[ITensorHandle | None]:
        handles = [*self.inputs, *[None] * (3 - len(self.inputs))]
        for position, name, constant in ((1, "weight", self.weight), (2, "bias", self.bias)):
            if constant is None:
                continue
            if not isinstance(constant, ConstTensorHandle):
                raise TypeError(
                    f"{self.title}: {name} must be a ConstTensorHandle, but is a "
                    f"{type(constant).__name__}; pass one that can change as input {position}"
                )
            if handles[position] is not None:
                raise ValueError(f"{self.title}: {name} is both a constant and input {position}")
            handles[position] = constant
        return self._padded(handles)


@functools.cache
def _tensor_arguments(op_type: str) -> tuple[tuple[str, Type], ...]:
    return tuple(argument for argument in OPS[op_type].arguments if argument[1].is_input)


def as_value(handle: ITensorHandle) -> Value:
    return Value(handle.shape, handle.dtype, weak=handle.weak)


def as_group(data: QueueDescriptorWithParameters[Any]) -> GroupQueueDescriptor:
    """One op as a group of its own."""
    parameters, handles = data.canonical_parameters(), data.operands()
    inputs = tuple([None if handle is None else as_value(handle) for handle in handles])
    outputs = [Value(handle.shape, handle.dtype) for handle in data.outputs]
    op = OpDesc(parameters.op_type, inputs, tuple(outputs), parameters, data.source)
    given = [handle for handle in handles if handle is not None]
    block = Block(op.operands, [op], outputs)
    group = GroupQueueDescriptor(given, data.outputs, block, source=data.source)
    group._op = data._op
    return group


def queue_descriptor(
    op: OpDesc, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]
) -> QueueDescriptor:
    """The most specific queue descriptor for an op of a program."""
    data = _most_specific(op, inputs, outputs)
    data._op = op
    return data


def _most_specific(
    op: OpDesc, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]
) -> QueueDescriptor:
    parameters = op.descriptor
    if op.type in CONTROL_FLOW:
        block = Block(op.operands, [op], list(op.outputs))
        return GroupQueueDescriptor(inputs, outputs, block, source=op.source)
    if op.blocks:
        return GroupQueueDescriptor(inputs, outputs, op.blocks[0], source=op.source)
    if type(parameters) is LogSoftmaxDescriptor:
        return LogSoftmaxQueueDescriptor(inputs, outputs, parameters, source=op.source)
    if type(parameters) is TransposeConvolution2dDescriptor:
        weight, bias = (h if isinstance(h, ConstTensorHandle) else None for h in inputs[1:])
        changing = [inputs[0], None if weight else inputs[1], None if bias else inputs[2]]
        while changing[-1] is None:
            changing.pop()
        return TransposeConvolution2dQueueDescriptor(
            changing, outputs, parameters, weight, bias, source=op.source
        )
    generic: QueueDescriptorWithParameters[Any]
    generic = QueueDescriptorWithParameters(inputs, outputs, parameters, source=op.source)
    return generic
