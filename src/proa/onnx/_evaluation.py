"""Finds the elements of a tensor during import, where they decide which ops are recorded."""

from __future__ import annotations

import math
from typing import NamedTuple

from proa import ir
from proa._C import Tensor
from proa._capture.interpret import interpret
from proa.autograd._recorder import paused
from proa.onnx._limits import MOST_SETTING_ELEMENTS
from proa.onnx._values import Array, array_of


class Origins(NamedTuple):
    """What a recorded tensor is computed from, besides constants."""

    inputs: list[ir.Value]  # of the program or of a block
    symbols: set[str]
    is_small: bool  # whether every value on the way may be computed during import
    ops: list[ir.OpDesc]


def origins(tensor: Tensor, stop_early: bool = False) -> Origins:
    """With `stop_early`, only as far as the first reason why the elements are not known."""
    state = tensor._symbol.recorder.state
    with state.operation("import"):
        pending = [tensor._symbol.alias.read()]
    inputs: list[ir.Value] = []
    symbols: set[str] = set()
    ordered: dict[ir.OpDesc, None] = {}
    seen: set[ir.Value] = set()
    is_small = True
    while pending and not (stop_early and (inputs or symbols or not is_small)):
        value = pending[-1]
        if value in seen:
            pending.pop()
            if value.producer:
                ordered.setdefault(value.producer)
            continue
        seen.add(value)
        symbols |= ir.symbols_in((value.shape, value.number))
        count = math.prod(size for size in value.shape if isinstance(size, int))
        is_small &= count <= MOST_SETTING_ELEMENTS
        if op := value.producer:
            symbols |= ir.symbols_of(op)
            is_small &= op.type != "while"
            pending += [operand for operand in op.operands if operand not in seen]
        elif value.number is None and value not in state.program.constants:
            inputs.append(value)
    return Origins(inputs, symbols, is_small, list(ordered))


def evaluated(tensor: Tensor) -> Array | None:
    """The elements of a recorded tensor, if it is small and follows from constants alone."""
    found = origins(tensor, stop_early=True)
    if found.inputs or found.symbols or not found.is_small:
        return None
    state, value = tensor._symbol.recorder.state, tensor._symbol.alias.read()
    known = state.program.constants
    used = {value, *(operand for op in found.ops for operand in op.operands)}
    program = ir.Program([], found.ops, [value], {x: known[x] for x in used if x in known})
    with paused():
        return array_of(interpret(program, [])[0])
