"""Replaces ops by their composites."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from proa import ir
from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value
from proa.transforms._expand import expand_gradients
from proa.transforms._fitting import broadcast_to
from proa.transforms._rewriter import Rewriter, is_expanded, program_pass


@program_pass
def decompose(program: Program, keep: Callable[[OpDesc], bool] | None = None) -> Program:
    """The same program in primitives, apart from the ops that `keep` accepts.

    Gradients are expanded first, so that an op's own `backward` is used before the op is gone.
    """
    return _Decomposer(program if is_expanded(program) else expand_gradients(program), keep).run()


class _Decomposer(Rewriter):
    def __init__(self, old: Program, keep: Callable[[OpDesc], bool] | None) -> None:
        super().__init__(old)
        self._keep = keep

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = super().add(inputs, descriptor, types, blocks)
        if OPS[descriptor.op_type].is_primitive or (self._keep and self._keep(self.new.ops[-1])):
            return outputs
        self.new.ops.pop()
        results = ir.emit_composite(inputs, descriptor)
        return tuple(map(broadcast_to, results, types))
