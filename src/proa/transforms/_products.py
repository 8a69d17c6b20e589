"""The program for the derivative of a whole program."""

from __future__ import annotations

from collections.abc import Sequence

from proa import ir
from proa._errors import DTypeError
from proa.ir import Program, Value
from proa.transforms._reverse import GradInputs
from proa.transforms._rewriter import program_pass, without_dead_code


@program_pass
def vjp_program(program: Program, outputs: Sequence[int], inputs: Sequence[int]) -> Program:
    """From the old inputs and a cotangent for each chosen result, the chosen inputs' gradients.

    `outputs` are positions in `program.results`. The program recomputes what it needs, writes
    nothing back, and holds an unexpanded `grad`.
    """
    values = _chosen(program.results, outputs, "result")
    targets = _chosen(program.inputs, inputs, "input")
    cotangents = [Value(value.shape, value.dtype) for value in values]
    new = Program([*program.inputs, *cotangents], list(program.ops), constants=program.constants)
    with ir.Builder(new):
        new.outputs = list(GradInputs(values, cotangents, targets).emit())
    return without_dead_code(new)


def _chosen(values: Sequence[Value], positions: Sequence[int], role: str) -> list[Value]:
    for position in positions:
        if not 0 <= position < len(values):
            raise IndexError(f"the program has {len(values)} {role}s, so none at {position}")
        if not values[position].dtype.is_floating_point:
            raise DTypeError(f"{role} {position} is {values[position]}, which has no derivative")
    return [values[position] for position in positions]
