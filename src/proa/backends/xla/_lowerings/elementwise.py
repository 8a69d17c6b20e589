"""Elementwise primitives: XLA's own op where it is as good, otherwise the rule's scalar program."""

from __future__ import annotations

from proa.backends.xla._arrays import Array, apply
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._scalars import cast, evaluate
from proa.compiler._body import program_of
from proa.ir import OPS
from proa.rules.dtypes import compute_dtype

# For floats. These keep infinities and NaN, and tests/xla holds them to a few ulp.
_NATIVE = {
    "atan2": "atan2",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log": "log",
    "maximum": "maximum",
    "minimum": "minimum",
    "pow_tensor": "power",
    "tanh": "tanh",
}


@lowers(*[name for name, info in OPS.items() if info.is_primitive and info.promote])
def elementwise(site: Site, *operands: Array) -> Array:
    op, info, dtype = site.op, OPS[site.op.type], site.dtype
    if info.kind == "predicate":
        assert info.promote is not None
        dtype = info.promote(*op.inputs)
        operands = tuple([cast(operand, dtype) for operand in operands])
    program = program_of(op.type, compute_dtype(dtype))
    inputs = [cast(operand, own) for operand, own in zip(operands, program.inputs, strict=True)]
    if dtype.is_floating_point and op.type in _NATIVE:
        return apply(_NATIVE[op.type], *inputs)

    def on_fault(failed: Array) -> None:
        site.fail(failed, ZeroDivisionError, lambda: "integer division by zero")

    return evaluate(program, inputs, on_fault)
