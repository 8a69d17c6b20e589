"""What the passes share: copying a program op by op, dropping dead code, and checking results."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ParamSpec

from proa import ir
from proa._cached import cached_property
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
    New ops take the source line of the op that is being rewritten. The ops inside a `cond` or a
    `while` are rewritten like any others, with the op's operands in place of the block's inputs.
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
        if op.type in ir.CONTROL_FLOW:
            return self._rewrite_control_flow(op)
        return self.add(inputs, op.descriptor, [self.type_of(x) for x in op.outputs], op.blocks)

    def type_of(self, value: Value) -> TensorType:
        """The type that an old value is to have."""
        return value.type

    @cached_property
    def used(self) -> set[Value | None]:
        """The old values that anything reads."""
        used: set[Value | None] = set(self.old.results)
        for op in self.old.walk():
            used.update(op.inputs, *(block.outputs for block in op.blocks))
        return used

    def _rewrite_control_flow(self, op: OpDesc) -> list[Value]:
        pred, *operands = map(self.replacement, op.operands)
        types = [self.type_of(value) for value in op.outputs]
        wanted = {i for i, value in enumerate(op.outputs) if value in self.used}
        if op.type == "cond":
            branches = [self.rewritten_block(block, [], operands) for block in op.blocks]
            found = ir.emit_cond(pred, branches, types, wanted)
        else:
            (block,), count = op.blocks, len(types)
            carried = [Value(*self.type_of(value)) for value in block.inputs[:count]]
            body = self.rewritten_block(block, carried, operands[count:])
            found = ir.emit_while(pred, operands[:count], body, types, wanted)
        return [found.get(i, output) for i, output in enumerate(op.outputs)]

    def rewritten_block(self, block: Block, carried: list[Value], outer: Sequence[Value]) -> Block:
        """An open block. `carried`, its inputs, and then `outer` stand for the old one's inputs."""
        with self.opening(carried) as new:
            new.outputs = self.inlined(block, [*carried, *outer])
        return new

    def inlined(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Rewrites a block's ops in the current place, and gives what stands for its outputs."""
        source = self.source
        self.replacements.update(zip(block.inputs, arguments, strict=True))
        self.rewrite_all(block.ops)
        self.source = source
        return [self.replacement(value) for value in block.outputs]

    @contextmanager
    def opening(self, inputs: Sequence[Value] = ()) -> Iterator[Block]:
        """What is emitted inside ends up in an open block, and not in the program."""
        block, start = Block(list(inputs)), len(self.new.ops)
        yield block
        block.ops = self.new.ops[start:]
        del self.new.ops[start:]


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
        info = OPS.get(descriptor.op_type)
        if info is None or info.is_primitive or (self.keep and self.keep(self.block.ops[-1])):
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
    kept, live = ir.live_ops(program.ops, program.results)
    return Program(
        list(program.inputs),
        kept,
        list(program.outputs),
        {value: tensor for value, tensor in program.constants.items() if value in live},
        dict(program.write_backs),
    )


def is_expanded(program: Program) -> bool:
    return all(op.type in OPS or op.type in ir.RUNTIME_OPS for op in program.walk())
