"""Replaces `grad` and `call` ops by ordinary ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from proa.ir import CONTROL_FLOW, Block, OpDesc, Program, Value
from proa.transforms._custom import without_custom_gradients
from proa.transforms._fitting import broadcast_to, distinct
from proa.transforms._forward import forward_where_cheaper
from proa.transforms._reverse import GradInputs, reverse_gradients
from proa.transforms._rewriter import Rewriter, program_pass, without_dead_code
from proa.transforms._tape import Tape


@program_pass
def expand_gradients(
    program: Program, for_batching: bool = False, keep_custom: bool = False
) -> Program:
    """The same program without `grad` and `call` ops.

    It can be differentiated again only if it keeps its custom gradients, as it does for batching.
    Stacks cannot be batched. So `for_batching`, the gradient of control flow stays a `call`.
    """
    program = without_dead_code(_Inliner(without_dead_code(program)).run())
    program = forward_where_cheaper(program)
    program = without_dead_code(_ReverseExpander(program, for_batching).run())
    if not (keep_custom or for_batching):
        program = without_custom_gradients(program)
    if any(op.type in CONTROL_FLOW for op in program.ops):
        # Copying drops the outputs that nothing reads, such as a history that no formula needs.
        program = without_dead_code(Rewriter(program).run())
    return program


class _Inliner(Rewriter):
    """Inlines calls, and stops asking for gradients that nothing uses."""

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type == "grad":
            return self._narrowed(op)
        if op.type != "call":
            return super().rewrite(op, inputs)
        (block,) = op.blocks
        results = self.inlined(block, [distinct(self.replacement(x)) for x in op.operands])
        return [
            distinct(broadcast_to(result, output.type))
            for result, output in zip(results, op.outputs, strict=True)
        ]

    def _narrowed(self, op: OpDesc) -> list[Value]:
        values, cotangents, targets = GradInputs.of(op, self.replacement)
        wanted = [i for i, output in enumerate(op.outputs) if output in self.used]
        cotangents = [broadcast_to(c, v.type) for v, c in zip(values, cotangents, strict=True)]
        gradients = GradInputs(values, cotangents, [targets[i] for i in wanted]).emit()
        found = dict(zip(wanted, gradients, strict=True))
        return [found.get(i, output) for i, output in enumerate(op.outputs)]


class _ReverseExpander(Rewriter):
    """Going in program order, each `grad` finds the ones before it already expanded."""

    def __init__(self, old: Program, defers: bool) -> None:
        super().__init__(old)
        self._tape = Tape(self.new, defers)

    @contextmanager
    def opening(self, inputs: Sequence[Value] = ()) -> Iterator[Block]:
        with super().opening(inputs) as block:
            yield block
        self._tape.hand_over(block)

    def run(self) -> Program:
        program = super().run()
        self._tape.finish()
        return program

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        if op.type != "grad":
            return super().rewrite(op, inputs)
        return reverse_gradients(self, self._tape, GradInputs.of(op, self.replacement))
