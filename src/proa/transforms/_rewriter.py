"""What the passes share: copying a program op by op, dropping dead code, and checking results."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ParamSpec

from proa import ir
from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value
from proa.ir._collector import collector_paused
from proa.transforms._fitting import broadcast_to

_Arguments = ParamSpec("_Arguments")

# Not maximum and minimum, whose order picks between 0.0 and -0.0.
_COMMUTATIVE = frozenset(("add", "mul", "eq", "ne", "bitwise_and", "bitwise_or", "bitwise_xor"))


def program_pass(function: Callable[_Arguments, Program]) -> Callable[_Arguments, Program]:
    """With PROA_VERIFY=1, verifies what the pass returns."""

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Program:
        with collector_paused():
            result = function(*args, **kwargs)
        if os.environ.get("PROA_VERIFY", "0") not in ("", "0"):
            try:
                ir.verify(result)
            except ir.VerificationError as error:
                message = f"{function.__name__} made a faulty program: {error}"
                raise ir.VerificationError(message) from None
        return result

    return checked


class Rewriter(ir.Builder):
    """Builds a new program from an old one, which shares its inputs and constants.

    Override `rewrite` to replace the old program's ops, or `add` to see every op that is emitted.
    New ops take the source line of the op that is being rewritten.
    """

    def __init__(self, old: Program) -> None:
        self.old = old
        self.new = Program(list(old.inputs), constants=dict(old.constants))
        self.replacements: dict[Value, Value] = {}
        super().__init__(self.new)

    def run(self) -> Program:
        with self:
            self.rewrite_all(self.old.ops)
        self.new.outputs = [self.replacement(value) for value in self.old.outputs]
        self.new.write_backs = {
            self.replacement(target): self.replacement(value)
            for target, value in self.old.write_backs.items()
        }
        for old, new in zip(self.old.outputs, self.new.outputs, strict=True):
            if new.producer is not None and new.name is None:
                new.name = old.name
        return self.new

    def rewrite_all(self, ops: Iterable[OpDesc]) -> None:
        replacement = self.replacement
        for op in ops:
            self.source = op.source
            inputs = tuple([None if value is None else replacement(value) for value in op.inputs])
            self.replacements.update(zip(op.outputs, self.rewrite(op, inputs), strict=True))

    def replacement(self, value: Value) -> Value:
        return self.replacements.get(value, value)

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        """The values that stand for `op`'s outputs, given those that stand for its inputs."""
        return self.add(inputs, op.descriptor, [value.type for value in op.outputs], op.blocks)


class Opener(ir.Builder):
    """Emits primitives in place of each op, unless `keep` accepts it."""

    keep: Callable[[OpDesc], bool] | None = None

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(inputs, descriptor, types, blocks)
        if OPS[descriptor.op_type].is_primitive or (self.keep and self.keep(self.block.ops[-1])):
            return outputs
        self.block.ops.pop()
        return emit_parts(inputs, descriptor, types)


def emit_parts(
    inputs: Sequence[Value | None], descriptor: BaseDescriptor, types: Sequence[TensorType]
) -> tuple[Value, ...]:
    """An op's composite, with the types that the op had when it was recorded."""
    return tuple(map(broadcast_to, ir.emit_composite(inputs, descriptor), types))


def computation_key(
    inputs: tuple[Value | None, ...], descriptor: BaseDescriptor, types: Sequence[TensorType]
) -> Hashable:
    """Equal for ops that compute the same."""
    operands = [
        value
        if value is None or value.number is None
        else (ir.exact_key(value.number), value.dtype, value.weak)
        for value in inputs
    ]
    kind = descriptor.op_type
    return (
        descriptor if descriptor.fields else kind,
        frozenset(operands) if kind in _COMMUTATIVE else tuple(operands),
        types[0].dtype,
    )


def without_dead_code(program: Program) -> Program:
    """A program that shares the ops and constants which its results need."""
    live: set[Value | None] = set(program.results)
    kept = []
    for op in reversed(program.ops):
        if not live.isdisjoint(op.outputs):
            live.update(op.inputs)
            kept.append(op)
    return Program(
        list(program.inputs),
        kept[::-1],
        list(program.outputs),
        {value: tensor for value, tensor in program.constants.items() if value in live},
        dict(program.write_backs),
    )


def is_expanded(program: Program) -> bool:
    return all(op.type in OPS for op in program.ops)
