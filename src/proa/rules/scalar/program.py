"""What tracing a scalar function gives. `tracer` describes the instructions."""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..dtypes import DType, bool_


class Fault(enum.IntFlag):
    """The bits of a kernel's status word."""

    ZERO_DIVISION = 1
    INDEX_OUT_OF_RANGE = 2


@dataclass(frozen=True)
class Instruction:
    op: str
    dtype: DType  # of the result
    args: tuple[int, ...] = ()  # the positions of earlier instructions
    immediate: int = 0  # an input's number, a constant's bits, a shift's distance or a Fault
    function: str = ""  # the libm function of a `rare`

    @property
    def value(self) -> float:
        """The number that a constant stands for."""
        raw = self.immediate.to_bytes(self.dtype.itemsize, "little")
        if self.dtype.is_floating_point:
            return float(struct.unpack(_float_format(self.dtype), raw)[0])
        return int.from_bytes(raw, "little", signed=self.dtype.is_signed)


def constant(number: float, dtype: DType) -> Instruction:
    """Rounds `number` to a float dtype, or wraps it into an integer one."""
    if dtype.is_floating_point:
        bits = int.from_bytes(struct.pack(_float_format(dtype), number), "little")
    elif number % 1 != 0 or (dtype is bool_ and number not in (0, 1)):
        raise TypeError(f"{number} is not a value of {dtype}")
    else:
        bits = int(number) % (1 << 8 * dtype.itemsize)
    return Instruction("constant", dtype, immediate=bits)


def _float_format(dtype: DType) -> str:
    return "<f" if dtype.itemsize == 4 else "<d"


@dataclass(frozen=True)
class ScalarProgram:
    """Straight-line code in which each instruction is named by its position."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    result: int

    @property
    def dtype(self) -> DType:
        return self.instructions[self.result].dtype

    def positions(self, op: str) -> list[int]:
        return [i for i, instruction in enumerate(self.instructions) if instruction.op == op]

    def needed_by(self, roots: Iterable[int]) -> list[int]:
        """The positions of `roots` and of all that they depend on, in order."""
        needed = set(roots)
        for position in reversed(range(len(self.instructions))):
            if position in needed:
                needed.update(self.instructions[position].args)
        return sorted(needed)

    def pruned(self) -> ScalarProgram:
        """Without the instructions that neither the result nor a fault depends on."""
        kept = self.needed_by([self.result, *self.positions("fault")])
        renamed = {old: new for new, old in enumerate(kept)}
        instructions = tuple(
            replace(instruction, args=tuple(renamed[arg] for arg in instruction.args))
            for instruction in (self.instructions[old] for old in kept)
        )
        return ScalarProgram(self.inputs, instructions, renamed[self.result])


@dataclass(frozen=True)
class Elementwise:
    """An elementwise op, as the printers of loops see it."""

    name: str
    function: Callable[..., Any]  # takes one traced Value for each operand
    masks: tuple[bool, ...]  # for each operand, whether it is a Mask, which stays bool
    dtypes: tuple[DType, ...]  # those that it is computed in
    predicate: bool  # whether the result is bool

    def operand_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return tuple(bool_ if mask else dtype for mask in self.masks)
