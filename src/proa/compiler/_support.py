"""Which ops the compiler can take, as loops or in row tiles."""

from __future__ import annotations

import math

from proa.compiler._body import limits
from proa.compiler._from_ops import GraphBuilder, composite_of, is_one_matrix, shape_of
from proa.compiler._views import replaced
from proa.ir import OPS, OpDesc
from proa.rules import dtypes
from proa.rules.dtypes import DType

_SMALL_PRODUCT = 512  # terms; the library takes longer to start on a pair of such matrices
_FEW_CHOICES = 128  # comparing an index with each is faster than leaving a tile


def is_fusible(op: OpDesc) -> bool:
    """Whether `op` becomes loops and strides, whatever its sizes."""
    info = OPS.get(op.type)
    if info is None:
        return False
    by_kind = info.promote is not None or info.strides is not None or info.combine is not None
    return by_kind or op.type in GraphBuilder.MOVEMENTS


def why_not_generated(op: OpDesc) -> str | None:
    """Why a fusible op is left to the library, if it is."""
    if op.type == "full" and not _holds(op.descriptor.dtype, op.descriptor.fill_value):
        return f"{op.descriptor.dtype} may not hold {op.descriptor.fill_value}"
    return None


def _holds(dtype: DType, number: object) -> bool:
    """Whether `number` is surely within the dtype's range. The library refuses one that is not."""
    if not isinstance(number, int | float) or isinstance(number, bool) or dtype.name == "bool":
        return True
    if dtype.is_floating_point:
        largest = {"float16": 65504.0, "float64": math.inf}.get(dtype.name, 3.38e38)
        return not math.isfinite(number) or abs(number) <= largest
    lowest, highest = limits(dtype)
    return lowest <= number <= highest


def is_product(op: OpDesc) -> bool:
    """Whether `op` multiplies rows by one matrix, or pairs of small ones, in a dtype of tiles."""
    if op.type not in GraphBuilder.PRODUCTS:
        return False
    left, right = map(shape_of, op.operands[:2])
    return op.outputs[0].dtype in (dtypes.float32, dtypes.float64) and (
        is_one_matrix(right)
        or (is_one_matrix(left) and right[-1] == 1)
        or math.prod(left[-2:]) * right[-1] <= _SMALL_PRODUCT
    )


def is_pick(op: OpDesc) -> bool:
    """Whether `op` reads or updates one of a few elements in each line along an inner axis."""
    if op.type not in GraphBuilder.PICKS:
        return False
    axis, (shape, *others) = op.descriptor.dim, map(shape_of, op.operands)
    return (
        axis > 0
        and 0 < shape[axis] <= _FEW_CHOICES
        and all(other == replaced(shape, axis, 1) for other in others)
        and op.outputs[0].dtype in (dtypes.float32, dtypes.float64)
    )


def has_fusible_parts(op: OpDesc) -> bool:
    """Whether `op` is a fused op, such as a softmax, that could be taken as its composite."""
    if op.type not in OPS or OPS[op.type].is_primitive:
        return False
    return all(is_fusible(part) or has_fusible_parts(part) for part in composite_of(op).ops)
