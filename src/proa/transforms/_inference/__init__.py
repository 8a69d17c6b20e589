"""Rewrites for programs that are only ever run. Unlike `simplify`, they change the rounding."""

from __future__ import annotations

from proa.ir import Program
from proa.transforms._expand import expand_gradients
from proa.transforms._inference import _activations, _attention, _layers, _norms
from proa.transforms._inference._layouts import with_channels_last
from proa.transforms._inference._matching import Matcher
from proa.transforms._inference._weights import fold_weights
from proa.transforms._patterns import by_op_type
from proa.transforms._rewriter import program_pass
from proa.transforms._simplify import simplify

_PATTERNS = by_op_type(
    [*_activations.PATTERNS, *_norms.PATTERNS, *_attention.PATTERNS, *_layers.PATTERNS]
)


@program_pass
def optimize(program: Program, consumes: bool = False) -> Program:
    """Folds weights, and finds the fused ops that are spelled out.

    With `consumes`, the old program loses its constants, so each is freed once it is folded.
    """
    expanded = expand_gradients(program)
    if consumes:
        program.constants.clear()
    program = simplify(fold_weights(expanded))
    program = Matcher(program, _PATTERNS).run()
    return with_channels_last(fold_weights(program))
