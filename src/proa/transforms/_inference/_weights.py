"""Folds the ops on a program's weights, and lets go of each step once the next is made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from proa import _C_ops
from proa.autograd._recorder import paused
from proa.ir import OPS, OpDesc, Program, Value, ops
from proa.transforms._folding import ConstantFolder
from proa.transforms._rewriter import Rewriter, program_pass, without_dead_code


@program_pass
def fold_weights(program: Program) -> Program:
    """It empties the old program's constants, or the folded ones would be held beside them."""
    if not program.constants:
        return without_dead_code(program)
    folder = _WeightFolder(without_dead_code(program))
    program.constants.clear()
    folder.old.constants.clear()
    program = without_dead_code(folder.run())
    with paused():
        for value, tensor in program.constants.items():
            if not tensor.is_contiguous():
                program.constants[value] = _C_ops.clone(tensor)
    return program


class _WeightFolder(Rewriter):
    """Views of constants stay views here, so a chain of them copies nothing."""

    def __init__(self, old: Program) -> None:
        super().__init__(old)
        self._folder = ConstantFolder(self.new)
        self._outermost = set(old.ops)
        self._readers = Counter([*old.results, *(x for op in old.ops for x in op.operands)])

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        outputs = super().rewrite(op, inputs)
        if op not in self._outermost or op.type not in OPS:
            return outputs
        new = self.new.ops[-1]
        folded = self._folder.fold(new, keeps_views=True)
        if folded is None:
            return self._as_linear(new) or outputs
        self._readers.subtract(op.operands)
        for value in op.operands:
            if not self._readers[value]:
                self._folder.release(self.replacement(value))
        return folded

    def _as_linear(self, op: OpDesc) -> list[Value] | None:
        """A product with a transposed weight can read the weight where it lies."""
        if op.type != "matmul" or not op.outputs[0].dtype.is_floating_point:
            return None
        input, weight = op.operands
        tensor = self.new.constants.get(weight)
        if tensor is None or weight.ndim != 2 or input.dtype is not weight.dtype:
            return None
        with paused():
            rows = _C_ops.transpose(tensor, 0, 1)
            if tensor.is_contiguous() or not rows.is_contiguous():
                return None
        stored = Value(weight.shape[::-1], weight.dtype)
        self.new.constants[stored] = rows
        return [ops.linear(input, stored)]
