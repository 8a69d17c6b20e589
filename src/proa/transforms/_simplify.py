"""Constant folding, algebra, common subexpressions and dead code, in one walk."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from proa.ir import OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value
from proa.transforms import _algebra, _views
from proa.transforms._folding import ConstantFolder
from proa.transforms._patterns import Pattern, patterns_for
from proa.transforms._rewriter import (
    Rewriter,
    computation_key,
    is_expanded,
    program_pass,
    without_dead_code,
)

# What a pattern emits is simplified in turn. This bounds how far one op can look back.
_MAX_DEPTH = 24

_PATTERNS: dict[str, list[Pattern]] = {
    name: patterns_for(info, [*_views.PATTERNS, *_algebra.PATTERNS]) for name, info in OPS.items()
}


@program_pass
def simplify(program: Program) -> Program:
    """A cheaper program with the same results. Results may become inputs, or one another.

    Values are merged and `detach` is dropped, so the result must not be differentiated.
    """
    if not is_expanded(program):
        raise ValueError("simplify: the program holds grad or call ops; expand its gradients first")
    return without_dead_code(_Simplifier(without_dead_code(program)).run())


class _Simplifier(Rewriter):
    def __init__(self, old: Program) -> None:
        super().__init__(old)
        self._known: dict[Hashable, tuple[Value, ...]] = {}
        self._folder = ConstantFolder(self.new)
        self._depth = 0

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        key = computation_key(inputs, descriptor, types)
        if (known := self._known.get(key)) is None:
            outputs = super().add(inputs, descriptor, types)
            # If the op is improved on, it stays behind as dead code.
            known = self._known[key] = self._improved(self.new.ops[-1]) or outputs
        return known

    def _improved(self, op: OpDesc) -> tuple[Value, ...] | None:
        if self._depth == _MAX_DEPTH:
            return None
        self._depth += 1
        try:
            for pattern in _PATTERNS[op.type]:
                if (better := pattern(op)) is not None:
                    return (better,)
        finally:
            self._depth -= 1
        return tuple(self._folder.fold(op) or ())
