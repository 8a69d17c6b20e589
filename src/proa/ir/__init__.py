"""Programs and their ops. Internal: users meet these through `proa.static` and `proa.runtime`.

`ops` is generated from the rules: an OpMaker for each op, and every helper that a rule defines.
"""

from proa.ir._builder import Builder, emit, emit_composite, make
from proa.ir._descriptor import BaseDescriptor, CallDescriptor, GradDescriptor, exact_key
from proa.ir._formula import contiguous_strides
from proa.ir._generated import descriptors, ops
from proa.ir._op_info import OPS, OpInfo, StGradNode, gradient_inputs
from proa.ir._printer import format_program
from proa.ir._program import Block, Number, OpDesc, Program, SourceLine, TensorType, Value, literal
from proa.ir._sizes import Shape, Size, SymbolicSize, evaluate, is_concrete, may_equal, symbol
from proa.ir._verify import VerificationError, verify

PRIMITIVES = frozenset(name for name, info in OPS.items() if info.is_primitive)

__all__ = [
    "OPS",
    "PRIMITIVES",
    "BaseDescriptor",
    "Block",
    "Builder",
    "CallDescriptor",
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
    "contiguous_strides",
    "descriptors",
    "emit",
    "emit_composite",
    "evaluate",
    "exact_key",
    "format_program",
    "gradient_inputs",
    "is_concrete",
    "literal",
    "make",
    "may_equal",
    "ops",
    "symbol",
    "verify",
]
