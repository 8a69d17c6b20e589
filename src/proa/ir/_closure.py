"""Makes ops from open blocks, which read the values around them as they please.

A program holds only closed blocks, which read nothing but their inputs and numbers. To a `grad` op
inside, an input that the block does not carry is still the operand itself, with its history.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from proa.ir._builder import Builder, emit
from proa.ir._control import CondDescriptor, WhileDescriptor
from proa.ir._liveness import live_ops
from proa.ir._program import Block, TensorType, Value
from proa.ir._sizes import fresh_names


def closed(blocks: Sequence[Block]) -> tuple[list[Value], tuple[Block, ...]]:
    """The outer values that the blocks use, and copies that take those after their own inputs.

    The copies have only the ops that their outputs need.
    """
    trimmed = [Block(b.inputs, live_ops(b.ops, b.outputs)[0], b.outputs) for b in blocks]
    outer = list(dict.fromkeys(value for block in trimmed for value in _outer_values(block)))
    copies = []
    for block in trimmed:
        inputs = [Value(*value.type, weak=value.weak) for value in (*block.inputs, *outer)]
        with Builder(Block(inputs)) as builder:
            replacements = dict(zip((*block.inputs, *outer), inputs, strict=True))
            builder.block.outputs = replay(builder, block, replacements)
        copies.append(builder.block)
    return outer, tuple(copies)


def replay(builder: Builder, block: Block, replacements: dict[Value, Value]) -> list[Value]:
    """Adds copies of a block's ops, given what stands for its inputs, and gives its outputs."""
    source = builder.source
    for op in block.ops:
        builder.source = op.source
        inputs = tuple([value and replacements.get(value, value) for value in op.inputs])
        outputs = builder.add(inputs, op.descriptor, [x.type for x in op.outputs], op.blocks)
        replacements.update(zip(op.outputs, outputs, strict=True))
    builder.source = source
    return [replacements.get(value, value) for value in block.outputs]


def _outer_values(block: Block) -> list[Value]:
    own = {*block.inputs, *(output for op in block.ops for output in op.outputs)}
    read = [*(value for op in block.ops for value in op.operands), *block.outputs]
    return [value for value in read if value not in own and value.number is None]


def emit_cond(
    pred: Value,
    branches: Sequence[Block],
    types: Sequence[TensorType],
    wanted: Collection[int] | None = None,
) -> dict[int, Value]:
    """A `cond` of two open blocks without inputs. Gives the outputs by position, or the wanted."""
    kept = _kept(types, wanted)
    if not kept:
        return {}
    outer, blocks = closed([Block([], b.ops, [b.outputs[i] for i in kept]) for b in branches])
    outputs = emit((pred, *outer), CondDescriptor(), [types[i] for i in kept], blocks)
    return dict(zip(kept, outputs, strict=True))


def emit_while(
    pred: Value,
    starts: Sequence[Value],
    body: Block,
    types: Sequence[TensorType],
    wanted: Collection[int] | None = None,
) -> dict[int, Value]:
    """A `while` of an open block whose inputs are the carried values. Answers as `emit_cond`."""
    kept = _kept(types, wanted)
    if not kept:
        return {}
    next_pred, *nexts = body.outputs
    while True:
        outputs = [next_pred, *(nexts[i] for i in kept)]
        _, live = live_ops(body.ops, outputs)
        needed = [i for i, value in enumerate(body.inputs) if i in kept or value in live]
        if needed == kept:
            break
        kept = needed
    outer, blocks = closed([Block([body.inputs[i] for i in kept], body.ops, outputs)])
    inputs = (pred, *(starts[i] for i in kept), *outer)
    results = emit(inputs, WhileDescriptor(), [types[i] for i in kept], blocks)
    return dict(zip(kept, results, strict=True))


def _kept(types: Sequence[TensorType], wanted: Collection[int] | None) -> list[int]:
    """An output that nothing reads may still define a symbol."""
    return [i for i, t in enumerate(types) if wanted is None or i in wanted or fresh_names(t.shape)]
