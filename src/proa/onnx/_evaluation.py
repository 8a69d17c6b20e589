"""Finds the elements of a tensor during import, where they decide which ops are recorded."""

from __future__ import annotations

import math
from typing import NamedTuple

from proa import ir
from proa._C import Tensor
from proa._capture.interpret import interpret
from proa._capture.state import State
from proa.autograd._recorder import paused
from proa.onnx._errors import Undecided
from proa.onnx._limits import MOST_SETTING_ELEMENTS
from proa.onnx._values import Array, Item, Known, array_of, as_tensor


class Origins(NamedTuple):
    """What a recorded value is computed from, besides constants."""

    inputs: list[ir.Value]  # of the program or of a block
    symbols: set[str]
    is_small: bool  # whether every value on the way may be computed during import
    ops: list[ir.OpDesc]


def recorded(tensor: Tensor) -> tuple[State, ir.Value]:
    state: State = tensor._symbol.recorder.state
    with state.operation("import"):
        return state, tensor._symbol.alias.read()


def origins(state: State, result: ir.Value, stop_early: bool = False) -> Origins:
    """With `stop_early`, only as far as the first reason why the elements are not known."""
    pending = [result]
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


def _evaluated(state: State, value: ir.Value) -> Array | None:
    found = origins(state, value, stop_early=True)
    if found.inputs or found.symbols or not found.is_small:
        return None
    known = state.program.constants
    used = {value, *(operand for op in found.ops for operand in op.operands)}
    program = ir.Program([], found.ops, [value], {x: known[x] for x in used if x in known})
    with paused():
        return array_of(interpret(program, [])[0])


def peeked(item: Item) -> Array | None:
    """The elements of a constant, or of a small recorded tensor that follows from constants."""
    if isinstance(item, Known):
        return None if item.is_symbolic else item.array
    return _evaluated(*recorded(item)) if isinstance(item, Tensor) and item._symbol else None


def demanded(item: Item, what: str) -> Array:
    """The elements, or else an error that says which inputs and sizes would settle them."""
    if (array := peeked(item)) is not None:
        return array
    tensor = as_tensor(item)
    if not tensor._symbol:
        return array_of(tensor)
    raise undecided(*recorded(tensor), f"{what} must be known before the model runs")


def undecided(state: State, value: ir.Value, cause: str) -> Undecided:
    found = origins(state, value)
    if not found.is_small:
        return Undecided(cause)
    return Undecided(cause, [value.name or "" for value in found.inputs], found.symbols)


def partly_known(state: State, value: ir.Value) -> list[ir.Size | None]:
    """Each element of a list of sizes, or None where only a run can tell it."""
    op, count = value.producer, math.prod(map(int, value.shape))  # type: ignore[arg-type]
    is_joined = op and (op.type == "reshape" or (op.type == "cat" and value.ndim == 1))
    if op and is_joined and all(ir.is_concrete(part.shape) for part in op.operands):
        return [size for part in op.operands for size in partly_known(state, part)]
    if op and op.type == "full":
        return [op.descriptor.fill_value] * count
    array = _evaluated(state, value)
    return [None] * count if array is None else list(array.ravel().tolist())
