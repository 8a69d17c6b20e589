"""Cuts a block into as few stages as the ops that the runtime carries out itself allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proa import ir
from proa._C import Tensor
from proa.ir import Block, OpDesc, Program, Value
from proa.rules.dtypes import bool_


class Stage(NamedTuple):
    """A program that takes the `operands`, and then a tensor of shape (n, 0) for each symbol."""

    program: Program
    operands: list[Value]
    symbols: list[str]
    outputs: list[Value]


def staged(
    block: Block, constants: Mapping[Value, Tensor], is_step: Callable[[OpDesc], bool]
) -> tuple[list[Stage | OpDesc], list[Value]]:
    """The parts in order, and the values that are the block's outputs.

    A program ends with a stage that gives its outputs memory of their own, and has its effects.
    """
    program = block if isinstance(block, Program) else None
    listed, outputs = _without_bare_numbers(block, is_step)
    results = program.results if program else outputs
    turns = _turns(listed, results, is_step)
    parts: list[Stage | OpDesc] = []
    needed = set(results)
    if program:
        parts.append(_stage(turns.pop(0, []), program.outputs, constants, program.write_backs))
        needed, outputs = set(parts[0].operands), program.outputs
    for _, ops in sorted(turns.items()):
        if is_step(ops[0]):
            parts += reversed(ops)
            needed.update(value for op in ops for value in op.operands)
        else:
            given = [value for op in ops for value in op.outputs if value in needed]
            parts.append(_stage(ops, given, constants, {}))
            needed.update(parts[-1].operands)
    if program:
        # An input or a repeated value among the outputs gets a copy, which is another value.
        outputs = [Value(*value.type) for value in outputs]
        parts[0] = parts[0]._replace(outputs=outputs)  # type: ignore[union-attr]
    return parts[::-1], outputs


def _without_bare_numbers(
    block: Block, is_step: Callable[[OpDesc], bool]
) -> tuple[list[OpDesc], list[Value]]:
    """Steps pass tensors around, so a stage has to make one of each number that they are given."""

    def tensor(value: Value) -> Value:
        return value if value.number is None else ir.ops.cast(value, value.dtype)

    with ir.Builder(Block()) as builder:
        for op in block.ops:
            own = replace(op, inputs=tuple(map(tensor, op.operands))) if is_step(op) else op
            builder.block.ops.append(own)
        outputs = [] if isinstance(block, Program) else list(map(tensor, block.outputs))
    return builder.block.ops, outputs


def _turns(
    ops: Sequence[OpDesc], results: Sequence[Value], is_step: Callable[[OpDesc], bool]
) -> dict[int, list[OpDesc]]:
    """Each op as late as it can be, counted from the end. Stages have even turns, and steps odd.

    None moves past a collective, which would cut apart work that fuses, or put off a check.
    """
    defined = ir.definitions(ops)
    latest: dict[Value | str, int] = dict.fromkeys(results, 0)
    turns: dict[int, list[OpDesc]] = defaultdict(list)
    floor = 0
    for op in reversed(ops):
        given: list[Value | str] = [*op.outputs, *defined.get(op, ())]
        turn = max(floor, *(latest.get(item, 0) for item in given))
        turn += turn % 2 != is_step(op)
        floor = turn if ir.communicates(op) else floor
        turns[turn].append(op)
        for item in (*op.operands, *(ir.symbols_of(op) if defined else ())):
            latest[item] = max(latest.get(item, 0), turn)
    return {turn: listed[::-1] for turn, listed in turns.items()}


def _stage(
    ops: list[OpDesc],
    outputs: list[Value],
    constants: Mapping[Value, Tensor],
    write_backs: Mapping[Value, Value],
) -> Stage:
    results = [*outputs, *write_backs.values()]
    own = {value for op in ops for value in op.outputs}
    read = [*write_backs, *(value for op in ops for value in op.operands), *results]
    copies = {
        value: Value(*value.type, name=value.name, weak=value.weak)
        for value in read
        if value not in own and value.number is None
    }
    operands = [value for value in copies if value not in constants]
    bound = {size for value in operands for size in value.shape}
    mentioned = ir.symbols_of_values(read).union(*map(ir.symbols_of, ops))
    symbols = sorted(name for name in mentioned if ir.symbol(name) not in bound)
    program = Program(
        [*(copies[x] for x in operands), *(Value((ir.symbol(x), 0), bool_) for x in symbols)],
        constants={copy: constants[x] for x, copy in copies.items() if x in constants},
    )
    with ir.Builder(program) as builder:
        found = ir.replay(builder, Block([], ops, results), copies)
    program.outputs = found[: len(outputs)]
    program.write_backs = {copies[x]: copies.get(y, y) for x, y in write_backs.items()}
    return Stage(program, operands, symbols, outputs)
