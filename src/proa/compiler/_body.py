"""Loop bodies: the ops' scalar programs, spliced together with the conversions between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from proa.compiler import _halves
from proa.rules import dtypes
from proa.rules._generated.scalar_ops import ELEMENTWISE
from proa.rules.dtypes import DType, compute_dtype
from proa.rules.scalar import Fault, Instruction, ScalarProgram, Value, trace
from proa.rules.scalar.program import constant
from proa.rules.scalar.tracer import fault

CHECKED_INDEX = "checked_index"  # a function of an index and a size, which no op has

_FREE = frozenset({"input", "constant", "bitcast"})
_SLOW = {"div": 8, "sqrt": 8, "quot": 40, "rem": 40}


def held_as(dtype: DType) -> DType:
    """The dtype of an element in a register. A 16-bit float is just its bits there."""
    return dtype if compute_dtype(dtype) is dtype else dtypes.int16


def _checked_index(index: Value, size: Value) -> Value:
    fault((index < 0) | (index >= size), Fault.INDEX_OUT_OF_RANGE)
    return index


@functools.cache
def program_of(function: str, dtype: DType) -> ScalarProgram:
    if function == CHECKED_INDEX:
        return trace(_checked_index, (dtype, dtype))
    elementwise = ELEMENTWISE[function]
    return trace(elementwise.function, elementwise.operand_dtypes(dtype))


def cost(instructions: Sequence[Instruction]) -> int:
    """The time that instructions take, in additions."""
    return sum([_SLOW.get(line.op, 1) for line in instructions if line.op not in _FREE])


@functools.cache
def cost_of(function: str | None, dtype: DType | None) -> int:
    return 1 if function is None else cost(program_of(function, dtype).instructions)


@functools.cache
def may_fault(function: str | None, dtype: DType | None) -> bool:
    return function is not None and bool(program_of(function, dtype).positions("fault"))


def identity(combine: str, dtype: DType) -> float:
    """The number that a fold with `combine` starts from."""
    lowest, highest = limits(dtype)
    return {"add": 0, "mul": 1, "maximum": lowest, "minimum": highest}[combine]


def limits(dtype: DType) -> tuple[float, float]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    if dtype is dtypes.bool_:
        return 0, 1
    count = 1 << 8 * dtype.itemsize
    return (-count // 2, count // 2 - 1) if dtype.is_signed else (0, count - 1)


class Body:
    """Straight-line code under construction. Equal instructions are recorded once."""

    def __init__(self) -> None:
        self._positions: dict[Instruction, int] = {}

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(self._positions)

    def add(self, op: str, dtype: DType, *args: int, immediate: int = 0) -> int:
        return self._add(Instruction(op, dtype, args, immediate))

    def constant(self, number: float, dtype: DType) -> int:
        return self._add(constant(number, dtype))

    def splice(self, program: ScalarProgram, *inputs: int) -> int:
        renamed: list[int] = []
        for line in program.instructions:
            if line.op == "input":
                renamed.append(inputs[line.immediate])
                continue
            if line.args:
                args = tuple([renamed[arg] for arg in line.args])
                line = Instruction(line.op, line.dtype, args, line.immediate, line.function)
            renamed.append(self._add(line))
        return renamed[program.result]

    def convert(self, value: int, source: DType, target: DType) -> int:
        """Casts as `convert` of csrc/core/half.h does."""
        if source is target:
            return value
        if held_as(source) is not source:
            return self.convert(
                self.splice(_halves.widening(source), value), dtypes.float32, target
            )
        if held_as(target) is not target:
            return self.splice(_halves.narrowing(source, target), value)
        if target is dtypes.bool_:
            return self.add("ne", target, value, self.constant(0, source))
        if source.is_floating_point and not target.is_floating_point:
            return self._truncate(value, source, target)
        return self.add("convert", target, value)

    def _truncate(self, value: int, source: DType, target: DType) -> int:
        wide = target.itemsize == 8 or not target.is_signed
        working = dtypes.int64 if wide else dtypes.int32
        lowest, _ = limits(working)
        magnitude = self.add("abs", source, value)
        fits = self.add("lt", dtypes.bool_, magnitude, self.constant(-lowest, source))
        safe = self.add("select", source, fits, value, self.constant(lowest, source))
        return self.convert(self.add("convert", working, safe), working, target)

    def _add(self, instruction: Instruction) -> int:
        return self._positions.setdefault(instruction, len(self._positions))


@functools.cache
def conversion(source: DType, target: DType) -> ScalarProgram:
    body = Body()
    result = body.convert(body.add("input", held_as(source)), source, target)
    return ScalarProgram((held_as(source),), body.instructions, result)
