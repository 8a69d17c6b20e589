"""Whether a gradient reaches a value on the path that a run takes. Where not, eager gives None."""

from __future__ import annotations

from collections.abc import Sequence

from proa import ir
from proa.ir import Block, OpDesc, Value, ops
from proa.rules.dtypes import bool_
from proa.transforms._tape import block_masks, carriers

Gate = Value | bool


def arrivals(
    listed: Sequence[OpDesc], outputs: Sequence[Value], targets: Sequence[Value]
) -> list[Value | None]:
    """For each target a 0-d bool, which is added to the current block, or None for "always".

    It errs towards true: for a branch inside a loop, and for what lies before the `listed` ops.
    """
    if not any(op.type in ir.CONTROL_FLOW for op in listed):
        return [None] * len(targets)
    own = {output for op in listed for output in op.outputs}
    gates = _walk(listed, dict.fromkeys(outputs, True))
    if any(value.producer and value not in own and value not in targets for value in gates):
        return [None] * len(targets)
    return [gate if isinstance(gate := gates.get(x), Value) else None for x in targets]


def _walk(listed: Sequence[OpDesc], gates: dict[Value, Gate]) -> dict[Value, Gate]:
    for op in reversed(list(listed)):
        given = [gates.get(output, False) for output in op.outputs]
        if all(gate is False for gate in given):
            continue
        if op.type in ir.CONTROL_FLOW:
            values = op.operands[1:]
            found = (_through_cond if op.type == "cond" else _through_while)(op, given)
        else:
            # The gradient of a custom gradient also reaches what the rule reads.
            values = op.operands if op.type == "custom_gradient" else carriers(op)
            found = [_any(given)] * len(values)
        for value, gate in zip(values, found, strict=True):
            if gate is not False and value.dtype.is_floating_point:
                gates[value] = _any([gates.get(value, False), gate])
    return gates


def _any(gates: Sequence[Gate]) -> Gate:
    if any(gate is True for gate in gates):
        return True
    result: Gate = False
    for gate in dict.fromkeys(gates):
        if gate is not False:
            result = gate if result is False else ops.logical_or(result, gate)
    return result


def _as_value(gate: Gate) -> Value:
    return gate if isinstance(gate, Value) else ops.full((), gate, bool_)


def _through_cond(op: OpDesc, given: list[Gate]) -> list[Gate]:
    """The branches are copied for the sake of the conditions inside them. The rest is dropped."""
    copies, sides = [Block(), Block()], []
    for block, copy in zip(op.blocks, copies, strict=True):
        with ir.Builder(copy) as builder:
            places = dict(zip(block.inputs, op.operands[1:], strict=True))
            gates: dict[Value, Gate] = {}
            for end, gate in zip(ir.replay(builder, block, places), given, strict=True):
                gates[end] = _any([gates.get(end, False), gate])
            _walk(copy.ops, gates)
        sides.append([gates.get(value, False) for value in op.operands[1:]])
    pairs = list(zip(*sides, strict=True))
    differing = list(dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]))
    for side, copy in enumerate(copies):
        with ir.Builder(copy):
            copy.outputs = [_as_value(pair[side]) for pair in differing]
    found = ir.emit_cond(op.operands[0], copies, [ir.TensorType((), bool_)] * len(differing))
    chosen = dict(zip(differing, found.values(), strict=True))
    return [chosen.get(pair, pair[0]) for pair in pairs]


def _through_while(op: OpDesc, given: list[Gate]) -> list[Gate]:
    count, bits = len(given), [1 << bit for bit in range(len(op.operands) - 1)]
    masks = [0] * count  # for each result, the operands that it reaches after one round or more
    while True:
        entering = [mask | bit for mask, bit in zip(masks, bits, strict=False)] + bits[count:]
        if (found := block_masks(op.blocks[0], entering)[1:]) == masks:
            break
        masks = found
    choices: dict[tuple[Gate, Gate], Gate] = {}
    gates = []
    for position, bit in enumerate(bits):
        ran = _any([gate for gate, mask in zip(given, masks, strict=True) if mask & bit])
        skipped = given[position] if position < count else False
        if ran is not skipped and (ran, skipped) not in choices:
            choices[ran, skipped] = ops.where(op.operands[0], _as_value(ran), _as_value(skipped))
        gates.append(choices.get((ran, skipped), ran))
    return gates
