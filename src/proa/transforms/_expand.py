"""Replaces `grad` and `call` ops by ordinary ones."""

from __future__ import annotations

from collections.abc import Sequence

from proa.ir import OpDesc, Program, Value, ops
from proa.transforms._fitting import broadcast_to
from proa.transforms._forward import forward_where_cheaper
from proa.transforms._reverse import GradInputs, reverse_gradients
from proa.transforms._rewriter import Rewriter, program_pass, without_dead_code
from proa.transforms._tape import Tape


@program_pass
def expand_gradients(program: Program) -> Program:
    """The same program without `grad` and `call` ops. It can be differentiated again."""
    program = without_dead_code(_Inliner(without_dead_code(program)).run())
    return without_dead_code(_ReverseExpander(forward_where_cheaper(program)).run())


def _distinct(value: Value) -> Value:
    """A value of its own, so that a gradient by it is not one by `value`'s other uses."""
    return ops.clone(value) if value.dtype.is_floating_point and not value.weak else value


class _Inliner(Rewriter):
    """Inlines calls, and stops asking for gradients that nothing uses."""

    def __init__(self, old: Program) -> None:
        super().__init__(old)
        self._used: set[Value | None] = set(old.results)
        for op in old.walk():
            self._used.update(op.inputs, *(block.outputs for block in op.blocks))

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type == "grad":
            return self._narrowed(op)
        if op.type != "call":
            return super().rewrite(op, inputs)
        (block,) = op.blocks
        arguments = [_distinct(self.replacement(value)) for value in op.operands]
        self.replacements.update(zip(block.inputs, arguments, strict=True))
        self.rewrite_all(block.ops)
        self.source = op.source
        return [
            _distinct(broadcast_to(self.replacement(result), output.type))
            for result, output in zip(block.outputs, op.outputs, strict=True)
        ]

    def _narrowed(self, op: OpDesc) -> list[Value]:
        values, cotangents, targets = GradInputs.of(op, self.replacement)
        wanted = [i for i, output in enumerate(op.outputs) if output in self._used]
        cotangents = [broadcast_to(c, v.type) for v, c in zip(values, cotangents, strict=True)]
        gradients = GradInputs(values, cotangents, [targets[i] for i in wanted]).emit()
        found = dict(zip(wanted, gradients, strict=True))
        return [found.get(i, output) for i, output in enumerate(op.outputs)]


class _ReverseExpander(Rewriter):
    """Going in program order, each `grad` finds the ones before it already expanded."""

    def __init__(self, old: Program) -> None:
        super().__init__(old)
        self._tape = Tape(self.new)

    def run(self) -> Program:
        program = super().run()
        self._tape.finish()
        return program

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type != "grad":
            return super().rewrite(op, inputs)
        return reverse_gradients(self, self._tape, GradInputs.of(op, self.replacement))
