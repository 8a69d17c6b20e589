"""The gradients of `cond`, `while` and the stack ops. They are made of those ops again.

A branch's gradient recomputes the branch. A loop's gradient runs the loop again, pushing what each
iteration starts from, and then pops those values and recomputes one iteration at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from proa import ir
from proa.ir import Block, OpDesc, SourceLine, TensorType, Value, ops
from proa.rules.dtypes import int64
from proa.transforms._fitting import added, distinct, reshaped, zeros_of
from proa.transforms._tape import block_masks

ByPosition: TypeAlias = Mapping[int, Value]
# Emits the gradients that (value, cotangent) pairs give the targets, all in the builder's block.
Differentiate: TypeAlias = Callable[
    [ir.Builder, Sequence[tuple[Value, Value]], Sequence[Value]], Mapping[Value, Value]
]


def control_gradients(
    op: OpDesc, cotangents: ByPosition, wanted: Collection[int], differentiate: Differentiate
) -> ByPosition:
    """The gradients of those `wanted` inputs that the outputs' `cotangents` reach."""
    match op.type:
        case "cond":
            return _cond_gradients(op, cotangents, wanted, differentiate)
        case "while":
            return _LoopGradient(op, cotangents, wanted, differentiate).emit()
        case "push":
            return dict(enumerate(ir.pop(cotangents[0], op.operands[1].type)))
        case "pop":
            rest, top = (cotangents.get(i) or zeros_of(x.type) for i, x in enumerate(op.outputs))
            return {0: ir.push(rest, top)}
        case "stack_sum":
            return dict.fromkeys(wanted, cotangents[0])
    raise NotImplementedError(f"{op.type} has no gradient")


def deferred_gradients(op: OpDesc, cotangents: ByPosition, wanted: Collection[int]) -> ByPosition:
    """As `control_gradients`, but as a `call` of the op and of a `grad`, which comes last."""
    inputs = op.operands
    # One position for each value, since the gradient by a value is that of all its uses.
    targets = {inputs[position]: position for position in wanted}
    with _open_block(op.source) as builder:
        outputs = builder.add(op.inputs, op.descriptor, [x.type for x in op.outputs], op.blocks)
        arguments = (*(outputs[i] for i in cotangents), *cotangents.values(), *targets)
        types = [target.type for target in targets]
        request = ir.GradDescriptor(len(cotangents))
        builder.block.outputs = list(builder.add(arguments, request, types))
    operands, blocks = ir.closed([builder.block])
    results = ir.emit(tuple(operands), ir.CallDescriptor(f"{op.type}_grad"), types, blocks)
    return dict(zip(targets.values(), results, strict=True))


@contextmanager
def _open_block(source: SourceLine | None, inputs: Sequence[Value] = ()) -> Iterator[ir.Builder]:
    with ir.Builder(Block(list(inputs))) as builder:
        builder.source = source
        yield builder


def _recomputed_gradients(
    builder: ir.Builder,
    block: Block,
    arguments: Sequence[Value],
    cotangents: ByPosition,
    wanted: Collection[int],
    differentiate: Differentiate,
) -> dict[int, Value]:
    """Runs `block` on `arguments` in the builder's block. Positions are those of the former."""
    arguments = [distinct(x) if i in wanted else x for i, x in enumerate(arguments)]
    outputs = ir.replay(builder, block, dict(zip(block.inputs, arguments, strict=True)))
    seeds = [(outputs[i], reshaped(x, outputs[i].shape)) for i, x in cotangents.items()]
    found = differentiate(builder, seeds, [arguments[i] for i in wanted])
    return {i: found[arguments[i]] for i in wanted if arguments[i] in found}


def _cond_gradients(
    op: OpDesc, cotangents: ByPosition, wanted: Collection[int], differentiate: Differentiate
) -> ByPosition:
    pred, *operands = op.operands
    asked = [position - 1 for position in wanted]
    branches = []
    for block in op.blocks:
        with _open_block(op.source) as builder:
            found = _recomputed_gradients(
                builder, block, operands, cotangents, asked, differentiate
            )
        branches.append((builder, found))
    reached = [i for i in asked if any(i in found for _, found in branches)]
    types = [operands[i].type for i in reached]
    for builder, found in branches:
        with builder:
            builder.block.outputs = [found.get(i) or zeros_of(operands[i].type) for i in reached]
    results = ir.emit_cond(pred, [builder.block for builder, _ in branches], types)
    return {reached[i] + 1: result for i, result in results.items()}


class _LoopGradient:
    """Positions here are those of the block's inputs: the carried values, then the others."""

    def __init__(
        self,
        op: OpDesc,
        cotangents: ByPosition,
        wanted: Collection[int],
        differentiate: Differentiate,
    ) -> None:
        self._op = op
        (self._body,) = op.blocks
        self._count = len(op.outputs)
        self._pred, *self._operands = op.operands
        self._cotangents = cotangents
        self._differentiate = differentiate
        active = self._active({position - 1 for position in wanted})
        self._carried = [i for i in active if i < self._count]
        self._shared = [i for i in active if i >= self._count]

    def _active(self, wanted: set[int]) -> list[int]:
        """The inputs that lie between a wanted one and a cotangent, over any number of turns."""
        positions = range(len(self._operands))
        masks = block_masks(self._body, [1 << i for i in positions])[1:]
        sources = [{i for i in positions if mask >> i & 1} for mask in masks]
        varied, useful = set(wanted), set(self._cotangents)
        for _ in sources:
            varied |= {i for i, found in enumerate(sources) if found & varied}
            useful = useful.union(*[found for i, found in enumerate(sources) if i in useful])
        return sorted(varied & useful)

    def emit(self) -> ByPosition:
        if not self._carried:
            return {}
        turns, *stacks = self._record()
        finals, operands = self._op.outputs, self._operands
        grads = [self._cotangents.get(i) or zeros_of(finals[i].type) for i in self._carried]
        totals = [zeros_of(operands[i].type) for i in self._shared]
        starts = [turns, *stacks, *grads, *totals]
        body = self._backward_body(self._types(starts))
        results = ir.emit_while(ops.gt(turns, 0), starts, body, self._types(starts))
        active = enumerate([*self._carried, *self._shared], 1 + len(stacks))
        return {i + 1: reshaped(results[at], operands[i].shape) for at, i in active}

    def _types(self, starts: list[Value]) -> list[TensorType]:
        """For the backward loop. A gradient changes its shape as the carried value did."""
        types = [start.type for start in starts]
        for at, i in enumerate(self._carried, 1 + self._count):
            sizes = zip(self._body.inputs[i].shape, self._operands[i].shape, strict=True)
            shape = tuple([size if size == first else ir.fresh_symbol() for size, first in sizes])
            types[at] = TensorType(shape, types[at].dtype)
        return types

    def _record(self) -> list[Value]:
        """Runs the loop. Gives the number of turns, and a stack of each carried value."""
        count, body, op = self._count, self._body, self._op
        carried = [Value(*value.type) for value in body.inputs[:count]]
        empty = [ops.full((), 0, int64), *(ir.stack_sum(ir.stack_dtype(x)) for x in carried)]
        turns, *stacks = records = [Value(*value.type) for value in empty]
        with _open_block(op.source, [*carried, *records]) as builder:
            arguments = [*carried, *self._operands[count:]]
            nexts = ir.replay(builder, body, dict(zip(body.inputs, arguments, strict=True)))
            builder.block.outputs = [*nexts, ops.add(turns, 1), *map(ir.push, stacks, carried)]
        starts = [*self._operands[:count], *empty]
        types = [value.type for value in (*op.outputs, *empty)]
        wanted = range(count, len(starts))
        results = ir.emit_while(self._pred, starts, builder.block, types, wanted)
        return [results[i] for i in wanted]

    def _backward_body(self, types: list[TensorType]) -> Block:
        count, body = self._count, self._body
        turns, *rest = inputs = [Value(*type_) for type_ in types]
        stacks, rest = rest[:count], rest[count:]
        grads, totals = rest[: len(self._carried)], rest[len(self._carried) :]
        with _open_block(self._op.source, inputs) as builder:
            popped = [ir.pop(stack, x.type) for stack, x in zip(stacks, body.inputs, strict=False)]
            found = _recomputed_gradients(
                builder,
                body,
                [*(top for _, top in popped), *self._operands[count:]],
                {i + 1: grad for i, grad in zip(self._carried, grads, strict=True)},
                [*self._carried, *self._shared],
                self._differentiate,
            )
            left = ops.sub(turns, 1)
            builder.block.outputs = [
                ops.gt(left, 0),
                left,
                *(stack for stack, _ in popped),
                *(found.get(i) or zeros_of(body.inputs[i].type) for i in self._carried),
                *(
                    added(total, found[i]) if i in found else total
                    for i, total in zip(self._shared, totals, strict=True)
                ),
            ]
        return builder.block
