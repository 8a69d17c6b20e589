"""Runs a program op by op through the eager entry points, where autograd or a recorder sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._capture.boundary import DifferentiableProgram
from proa._capture.recorder import ProgramRecorder
from proa._capture.sizes import wrapped
from proa._placement import HOST, beside_the_rest, moved, on_device
from proa.ir import OPS, Program, SymbolicSize, Value


def interpret(program: Program, inputs: Sequence[Tensor], device: int = HOST) -> list[Tensor]:
    """The outputs of an expanded program without write-backs, all of which runs on `device`."""
    inputs = [moved(x, device) for x in inputs]
    with on_device(device):
        if all(op.type in OPS for op in program.ops):
            return _run_each(program, inputs)
        return _run_whole(program, inputs)


def _run_each(program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
    tensors = dict(zip(program.inputs, inputs, strict=True))
    recorder = _C.recorder_for(None)
    for value, constant in program.constants.items():
        tensors[value] = (
            recorder.import_data(constant, shared=False) if recorder else beside_the_rest(constant)
        )
    last_user = {value: op for op in program.ops for value in op.operands}
    kept = set(program.outputs)

    def argument(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [argument(part) for part in item]
        if not isinstance(item, Value):
            return wrapped(item) if isinstance(item, SymbolicSize) else item
        if item.number is None:
            return tensors[item]
        number = argument(item.number)
        return number if item.weak else _C_ops.full((), number, item.dtype)

    for op in program.ops:
        results = getattr(_C_ops, op.type)(*argument(OPS[op.type].bind(op.inputs, op.descriptor)))
        tensors.update(zip(op.outputs, results if len(op.outputs) > 1 else [results], strict=True))
        for value in op.operands:
            if last_user[value] is op and value not in kept:
                tensors.pop(value, None)
    return [argument(value) for value in program.outputs]


def _run_whole(program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Control flow has no entry point: it joins the recorded program, or else runs as one node."""
    recorder = _C.recorder_for(list(inputs))
    if isinstance(recorder, ProgramRecorder):
        return recorder.record_program(program, inputs)
    origins = tuple(i for i, x in enumerate(program.inputs) if x.dtype.is_floating_point)
    return DifferentiableProgram(program, ("cpu",), "vmap", origins)(inputs)
