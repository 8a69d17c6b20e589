"""What the passes do with a `custom_gradient` op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from proa import ir
from proa.ir import Backward, OpDesc, Program, Size, Value, ops
from proa.ir._builder import current_builder
from proa.transforms._fitting import as_tensor
from proa.transforms._rewriter import Rewriter, without_dead_code


def custom_gradients(op: OpDesc, given: Mapping[int, Value]) -> dict[int, Value]:
    """Emits the op's backward program. Cotangents and gradients are both by position."""
    program: Program = op.descriptor.backward.program
    cotangents = [given.get(i) or ops.zeros(*out.type) for i, out in enumerate(op.outputs)]
    known = (*op.operands, *op.outputs)
    read = [as_tensor(known[i], known[i].dtype) for i in op.descriptor.reads]
    builder = current_builder()
    assert builder is not None
    arguments = dict(zip(program.inputs, cotangents + read, strict=True))
    gradients = ir.replay(builder, program, arguments)
    return dict(zip(op.descriptor.source_positions, gradients, strict=True))


class HookedValues:
    """A formula that reads its op's output gets it with its hooks, for the next order's sake."""

    def __init__(self) -> None:
        self._with_hooks: dict[Value, Value] = {}

    def as_seen(self, op: OpDesc) -> OpDesc:
        """To be given each op of a backward pass in turn."""
        if not self._with_hooks.keys().isdisjoint(op.outputs):
            op = replace(op, outputs=tuple([self._with_hooks.get(x, x) for x in op.outputs]))
        if op.type == "custom_gradient" and op.inputs[:1] == op.inputs[1:2]:
            self._with_hooks[op.operands[0]] = op.outputs[0]
        return op


def batched_custom_gradient(
    op: OpDesc, inputs: Sequence[Value], size: Size, batch: Callable[[Program, list[int]], Program]
) -> tuple[Value, ...]:
    """Each example has its own backward, so a source that they share is given to each."""
    descriptor = op.descriptor
    flags = [new.ndim > old.ndim for new, old in zip(inputs, op.operands, strict=True)]
    if not any(flags):
        return ir.emit(tuple(inputs), descriptor, [value.type for value in op.outputs])
    operands = list(inputs)
    for i in range(descriptor.source_positions.stop):
        operands[i], flags[i] = ops.batched(operands[i], flags[i], size), True
    flags += [True] * descriptor.results
    given = [True] * descriptor.results + [flags[i] for i in descriptor.reads]

    def make() -> Program:
        one = descriptor.backward.program
        many = batch(one, [i for i, is_batched in enumerate(given) if is_batched])
        with ir.Builder(many):
            pairs = zip(many.outputs, one.outputs, strict=True)
            many.outputs = [ops.batched(new, new.ndim > old.ndim, size) for new, old in pairs]
        return many

    backward = Backward(descriptor.backward.name, make)
    types = [value.type for value in operands[: descriptor.results]]
    return ir.emit(tuple(operands), descriptor.replace(backward=backward), types)


def without_custom_gradients(program: Program) -> Program:
    """The same values, from a program that must not be differentiated any more."""
    if not any(op.type == "custom_gradient" for op in program.walk()):
        return program
    return without_dead_code(_Remover(program).run())


class _Remover(Rewriter):
    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type != "custom_gradient":
            return super().rewrite(op, inputs)
        return [self.replacement(value) for value in op.operands[: len(op.outputs)]]
