"""Replaces `grad` and `call` ops by ordinary ones."""

from __future__ import annotations

from collections.abc import Sequence

from proa.ir import OpDesc, Program, Value, ops
from proa.transforms._fitting import broadcast_to
from proa.transforms._reverse import reverse_gradients
from proa.transforms._rewriter import Rewriter, program_pass, without_dead_code
from proa.transforms._tape import Tape


@program_pass
def expand_gradients(program: Program) -> Program:
    """The same program without `grad` and `call` ops. It can be differentiated again."""
    return without_dead_code(_Expander(without_dead_code(program)).run())


def _distinct(value: Value) -> Value:
    """A value of its own, so that a gradient by it is not one by `value`'s other uses."""
    return ops.clone(value) if value.dtype.is_floating_point and not value.weak else value


class _Expander(Rewriter):
    """Going in program order, each `grad` finds the ones before it already expanded."""

    def __init__(self, old: Program) -> None:
        super().__init__(old)
        self._tape = Tape(self.new)
        self._used = {value for op in old.walk() for value in op.inputs}
        self._used.update(old.results)
        self._used.update(v for op in old.walk() for block in op.blocks for v in block.outputs)

    def run(self) -> Program:
        program = super().run()
        self._tape.finish()
        return program

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type == "grad":
            return self._differentiate(op, [value for value in inputs if value is not None])
        if op.type == "call":
            return self._inline(op, [value for value in inputs if value is not None])
        return super().rewrite(op, inputs)

    def _inline(self, op: OpDesc, inputs: list[Value]) -> list[Value]:
        (block,) = op.blocks
        self.replacements.update(zip(block.inputs, map(_distinct, inputs), strict=True))
        self.rewrite_all(block.ops)
        self.source = op.source
        return [
            _distinct(broadcast_to(self.replacement(result), output.type))
            for result, output in zip(block.outputs, op.outputs, strict=True)
        ]

    def _differentiate(self, op: OpDesc, inputs: list[Value]) -> list[Value]:
        count = op.descriptor.outputs
        values, targets = inputs[:count], inputs[2 * count :]
        cotangents = [
            broadcast_to(cotangent, value.type)
            for value, cotangent in zip(values, inputs[count : 2 * count], strict=True)
        ]
        wanted = [t for t, output in zip(targets, op.outputs, strict=True) if output in self._used]
        gradients = reverse_gradients(self, self._tape, values, cotangents, wanted)
        return [
            _distinct(gradients[target]) if target in gradients else ops.zeros_like(target)
            for target in targets
        ]
