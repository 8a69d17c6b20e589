"""Constant folding, algebra, common subexpressions and dead code, in one walk."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from proa._cached import cached_property
from proa.ir import RUNTIME_OPS, BaseDescriptor, Block, OpDesc, Program, TensorType, Value
from proa.transforms import _algebra, _masking, _views, _zeros
from proa.transforms._folding import ConstantFolder
from proa.transforms._patterns import Pattern, by_op_type
from proa.transforms._rewriter import (
    Rewriter,
    computation_key,
    is_expanded,
    program_pass,
    without_dead_code,
)

# What a pattern emits is simplified in turn. This bounds how far one op can look back.
_MAX_DEPTH = 24

_PATTERNS = by_op_type([*_views.PATTERNS, *_algebra.PATTERNS, *_masking.PATTERNS])
_ZERO_PATTERNS = by_op_type(_zeros.PATTERNS)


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
        self._rewriting: OpDesc

    @cached_property
    def _signs_that_show(self) -> set[Value]:
        return _zeros.signs_that_show(self.old.ops)

    def rewrite(self, op: OpDesc, inputs: tuple[Value | None, ...]) -> Sequence[Value]:
        self._rewriting = op
        return super().rewrite(op, inputs)

    @contextmanager
    def opening(self, inputs: Sequence[Value] = ()) -> Iterator[Block]:
        """A block may use what is known outside it, but not the other way round."""
        known = len(self._known)
        with super().opening(inputs) as block:
            yield block
        while len(self._known) > known:
            self._known.popitem()

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        # If the op is known already or is improved on, it stays behind as dead code.
        outputs = super().add(inputs, descriptor, types, blocks)
        if descriptor.op_type in RUNTIME_OPS:
            return outputs
        op = self.new.ops[-1]
        better = self._first(_ZERO_PATTERNS[op.type], op)
        if better and self._signs_that_show.isdisjoint(self._rewriting.outputs):
            return better
        key = computation_key(inputs, descriptor, types)
        if key not in self._known:
            better = self._first(_PATTERNS[op.type], op)
            self._known[key] = better or self._folder.fold(op) or outputs
        return self._known[key]

    def _first(self, patterns: list[Pattern], op: OpDesc) -> tuple[Value] | None:
        better = None
        if self._depth < _MAX_DEPTH:
            self._depth += 1
            for pattern in patterns:
                if better := pattern(op):
                    break
            self._depth -= 1
        return None if better is None else (better,)
