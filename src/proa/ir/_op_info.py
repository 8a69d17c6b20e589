"""What a rule says about its op, for passes and backends to ask. The generator fills the table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from proa._cached import cached_property
from proa.ir._descriptor import BaseDescriptor
from proa.ir._program import OpDesc, TensorType, Value
from proa.ir._sizes import Shape, Size
from proa.rules.dtypes import DType
from proa.rules.types import Type, wants


@dataclass(frozen=True)
class StGradNode:
    """An op's `backward` formulas, ready to append its gradient to the current program."""

    grads: tuple[str, ...]
    formulas: dict[str, tuple[Callable[..., Any], tuple[str, ...]]]  # arguments may share one
    saves: dict[str, tuple[str, ...]]  # for each argument, the tensors that its formula reads

    def gradient(self, op: OpDesc, grads: Sequence[Value], position: int) -> Value:
        """The gradient of `op.inputs[position]` alone."""
        return next(self.gradients(op, grads, [position]))

    def gradients(
        self, op: OpDesc, grads: Sequence[Value], positions: Sequence[int]
    ) -> Iterator[Value]:
        """The gradients of the inputs at `positions`, given one for each output.

        Each may still have the shape and dtype that the input was broadcast and promoted to.
        """
        info = OPS[op.type]
        names = [name for name, _ in info.arguments]
        known = dict(zip(names, info.bind(op.inputs, op.descriptor), strict=True))
        known.update(zip(info.outputs, op.outputs, strict=True))
        known.update(zip(self.grads, grads, strict=True))
        asked = [info.input_name(position) for position in positions]
        known.update((wants(name), name in asked) for name in self.formulas)
        shared: dict[str, Value] = {}
        for position, name in zip(positions, asked, strict=True):
            if name not in shared:
                formula, needs = self.formulas[name]
                known["position"] = position
                found = formula(*[known[need] for need in needs])
                if isinstance(found, tuple):
                    served = [key for key, (own, _) in self.formulas.items() if own is formula]
                    shared.update(zip(served, found, strict=True))
            yield shared.get(name, found)


@dataclass(frozen=True)
class OpInfo:
    """The callables take the rule's arguments in order, as `bind` gives them."""

    name: str
    arguments: tuple[tuple[str, Type], ...]
    outputs: tuple[str, ...]
    descriptor: type[BaseDescriptor]
    make: Callable[..., Any]  # the OpMaker
    infer: Callable[..., tuple[BaseDescriptor, tuple[TensorType, ...]]]
    kind: str | None
    has_kernel: bool
    differentiable: tuple[str, ...]
    linear: tuple[str, ...]
    combine: str | None  # of a reduction: the elementwise op that it folds
    axes: tuple[str, ...] | None  # if set, a leading batch axis only shifts these parameters
    # Otherwise the op on a batch. It also takes whether each input has the axis, and its size.
    batch: Callable[..., Any] | None = None
    composite: Callable[..., Any] | None = None
    gradient: StGradNode | None = None
    # Of an elementwise op or predicate; takes only the inputs.
    promote: Callable[..., DType] | None = None
    # Of a primitive view. The first two also take the input's strides, and the last the new value.
    # Strides of the wrong length mean that the input has to be copied to be viewed like this.
    strides: Callable[..., Shape] | None = None
    offset: Callable[..., Size] | None = None
    inverse: Callable[..., Value] | None = None

    @property
    def is_primitive(self) -> bool:
        return self.composite is None

    @cached_property
    def _input_names(self) -> tuple[str, ...]:
        return tuple(name for name, type_ in self.arguments if type_.is_input)

    def input_name(self, position: int) -> str:
        # A list of tensors is an op's only input.
        return self._input_names[min(position, len(self._input_names) - 1)]

    def is_differentiable(self, position: int) -> bool:
        return self.input_name(position) in self.differentiable

    def bind(self, inputs: Sequence[Value | None], descriptor: BaseDescriptor) -> list[Any]:
        """Inputs and parameters, merged back into the rule's order."""
        remaining = iter(inputs)
        return [
            list(remaining)
            if type_ is Type.TENSORS
            else next(remaining)
            if type_.is_input
            else getattr(descriptor, name)
            for name, type_ in self.arguments
        ]


OPS: dict[str, OpInfo] = {}


def register(info: OpInfo) -> None:
    OPS[info.name] = info


def gradient_inputs(op: OpDesc) -> list[int]:
    """The positions of the inputs that a gradient of `op`'s outputs reaches."""
    if op.type == "custom_gradient":
        return list(op.descriptor.source_positions)
    info = OPS.get(op.type)
    return [
        position
        for position, value in enumerate(op.inputs)
        if value is not None
        and value.number is None
        and value.dtype.is_floating_point
        and (info is None or info.is_differentiable(position))
    ]
