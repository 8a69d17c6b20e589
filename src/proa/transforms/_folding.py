"""Computes ops on constants ahead of time, with the eager kernels and so with their rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from proa import _C_ops, ir
from proa.autograd import no_grad
from proa.autograd._recorder import paused
from proa.ir import OPS, OpDesc, Program, Value
from proa.rules.dtypes import DType

if TYPE_CHECKING:
    from proa._C import Tensor
from proa._placement import HOST, on_device

Scalar = bool | int | float

# A result may always have this many elements, and more only if its constant inputs do.
_SMALL = 4096
# Folding allocates at most this many elements, plus twice those of the program's own constants.
_ALLOWANCE = 1 << 22


def fill_of(value: Value) -> Scalar | None:
    """The number that every element of `value` is known to be, before rounding to its dtype."""
    op = value.producer
    number = op.descriptor.fill_value if op is not None and op.type == "full" else value.number
    return None if isinstance(number, ir.SymbolicSize) else number


def finite_number(value: Value) -> float | None:
    """The number of a literal, also behind the cast that a formula puts on it."""
    op = value.producer
    number = op.operands[0].number if op is not None and op.type == "cast" else value.number
    if not isinstance(number, int | float):
        return None
    stored = number if value.weak else rounded(number, value.dtype)
    return float(stored) if stored is not None and math.isfinite(stored) else None


def rounded(number: Scalar, dtype: DType) -> Scalar | None:
    """`number` as `dtype` stores it, or None if it cannot."""
    if dtype.is_floating_point and number in (0, 1):
        return float(number)
    filled = _run("full", [(), number, dtype])
    return None if filled is None else item(filled[0])


def folded_fill(op: OpDesc) -> Scalar | None:
    """The one number that an elementwise op gives, if its operands are each one number."""
    if None in map(fill_of, op.operands):
        return None
    results = _evaluate(op, [_filled(value, (1,) * value.ndim) for value in op.operands])
    return None if results is None else item(results[0])


class ConstantFolder:
    """Adds folded results to a program's constants, within a budget of memory."""

    def __init__(self, program: Program) -> None:
        self._constants = program.constants
        self._budget = _ALLOWANCE + 2 * sum(map(_elements, program.constants))

    def fold(self, op: OpDesc, keeps_views: bool = False) -> tuple[Value, ...] | None:
        constants = self._constants
        if constants.keys().isdisjoint(op.operands) or op.type == "expand":
            return None
        operands = op.operands
        if not all(value in constants or fill_of(value) is not None for value in operands):
            return None
        limit = max(_SMALL, sum(_elements(value) for value in operands if value in constants))
        size = sum(map(_elements, op.outputs))
        if size > min(limit, self._budget) or max(map(_elements, operands)) > limit:
            return None
        tensors = [constants[v] if v in constants else _filled(v, v.shape) for v in operands]
        if (results := _evaluate(op, tensors)) is None:
            return None
        self._budget -= size
        values = tuple([Value(output.shape, output.dtype) for output in op.outputs])
        if OPS[op.type].kind == "view" and not keeps_views:
            with paused():
                results = [_C_ops.clone(result) for result in results]
        constants.update(zip(values, results, strict=True))
        return values

    def release(self, value: Value) -> None:
        """Drops a constant that nothing will read, which makes room for others."""
        if self._constants.pop(value, None) is not None:
            self._budget += _elements(value)


def _elements(value: Value) -> float:
    return math.prod(size if isinstance(size, int) else math.inf for size in value.shape) or 0


def _filled(value: Value, shape: ir.Shape) -> Tensor | Scalar | None:
    if value.weak:
        return fill_of(value)
    filled = _run("full", [shape, fill_of(value), value.dtype])
    return None if filled is None else filled[0]


def _evaluate(op: OpDesc, operands: Sequence[Any]) -> Sequence[Tensor] | None:
    if any(operand is None for operand in operands):
        return None
    remaining = iter(operands)
    inputs = [None if value is None else next(remaining) for value in op.inputs]
    results = _run(op.type, OPS[op.type].bind(inputs, op.descriptor))
    # The dtypes differ if the default dtype has changed since the op was recorded.
    if results is None or [r.dtype for r in results] != [v.dtype for v in op.outputs]:
        return None
    return results


def _run(op_type: str, arguments: Sequence[Any]) -> Sequence[Tensor] | None:
    """None where the op fails: it then stays in the program, and fails when that is run."""
    try:
        with paused(), no_grad(), on_device(HOST):
            results = getattr(_C_ops, op_type)(*arguments)
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError):
        return None
    return results if isinstance(results, tuple) else (results,)


def item(tensor: Tensor) -> Scalar:
    with paused():
        number: Scalar = tensor.item()
    return number
