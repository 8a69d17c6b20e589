"""Replaces ops by their composites."""

from __future__ import annotations

from collections.abc import Callable

from proa.ir import OpDesc, Program
from proa.transforms._expand import expand_gradients
from proa.transforms._rewriter import Opener, Rewriter, is_expanded, program_pass


class _Decomposer(Rewriter, Opener):
    pass


@program_pass
def decompose(program: Program, keep: Callable[[OpDesc], bool] | None = None) -> Program:
    """The same program in primitives, apart from the ops that `keep` accepts.

    Gradients are expanded first, so that an op's own `backward` is used before the op is gone.
    """
    decomposer = _Decomposer(program if is_expanded(program) else expand_gradients(program))
    decomposer.keep = keep
    return decomposer.run()
