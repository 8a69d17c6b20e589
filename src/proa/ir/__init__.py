"""Programs and their ops. Internal: users meet these through `proa.static` and `proa.runtime`.

`ops` is generated from the rules: an OpMaker for each op, and every helper that a rule defines.
"""

from proa.ir._builder import Builder, emit, emit_composite, make
from proa.ir._closure import closed, emit_cond, emit_while, replay
from proa.ir._control import (
    CONTROL_FLOW,
    RUNTIME_OPS,
    STACK_OPS,
    collective,
    communicates,
    is_stack,
    pop,
    push,
    size_from,
    stack_dtype,
    stack_sum,
)
from proa.ir._custom import Backward, CustomGradientDescriptor
from proa.ir._descriptor import BaseDescriptor, CallDescriptor, GradDescriptor, exact_key
from proa.ir._formula import contiguous_strides
from proa.ir._generated import descriptors, ops
from proa.ir._liveness import definitions, live_ops, symbols_of, symbols_of_values
from proa.ir._op_info import OPS, OpInfo, StGradNode, gradient_inputs
from proa.ir._printer import format_program
from proa.ir._program import Block, Number, OpDesc, Program, SourceLine, TensorType, Value, literal
from proa.ir._sizes import (
    Shape,
    Size,
    SymbolicSize,
    evaluate,
    fresh_names,
    fresh_symbol,
    is_concrete,
    may_equal,
    substitute,
    symbol,
    symbols_in,
)
from proa.ir._verify import VerificationError, verify

PRIMITIVES = frozenset(name for name, info in OPS.items() if info.is_primitive)

__all__ = [
    "CONTROL_FLOW",
    "OPS",
    "PRIMITIVES",
    "RUNTIME_OPS",
    "STACK_OPS",
    "Backward",
    "BaseDescriptor",
    "Block",
    "Builder",
    "CallDescriptor",
    "CustomGradientDescriptor",
    "GradDescriptor",
    "Number",
    "OpDesc",
    "OpInfo",
    "Program",
    "Shape",
    "Size",
    "SourceLine",
    "StGradNode",
    "SymbolicSize",
    "TensorType",
    "Value",
    "VerificationError",
    "closed",
    "collective",
    "communicates",
    "contiguous_strides",
    "definitions",
    "descriptors",
    "emit",
    "emit_composite",
    "emit_cond",
    "emit_while",
    "evaluate",
    "exact_key",
    "format_program",
    "fresh_names",
    "fresh_symbol",
    "gradient_inputs",
    "is_concrete",
    "is_stack",
    "literal",
    "live_ops",
    "make",
    "may_equal",
    "ops",
    "pop",
    "push",
    "replay",
    "size_from",
    "stack_dtype",
    "stack_sum",
    "substitute",
    "symbol",
    "symbols_in",
    "symbols_of",
    "symbols_of_values",
    "verify",
]
