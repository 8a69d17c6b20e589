"""Matrix products."""

from __future__ import annotations

from proa.backends.xla._arrays import Array, full, wrap
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._scalars import widened
from proa.backends.xla._text import record
from proa.rules.dtypes import compute_dtype

# Accelerators would otherwise round float32 operands to 8 or 11 bits.
FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


@lowers("matmul")
def matmul(site: Site, input: Array, other: Array) -> Array:
    inner = input.shape[-1]
    if inner == 0:
        return full(site.function, 0, site.dtype)
    left = input if input.ndim > 1 else input.reshaped((1, inner))
    right = other if other.ndim > 1 else other.reshaped((inner, 1))
    batch = site.shape[: max(left.ndim, right.ndim) - 2]
    shape = (*batch, left.shape[-2], right.shape[-1])
    # Both get the axes (*batch, rows, columns, inner).
    row, summed = len(batch), len(batch) + 2
    everything = (*shape, inner)
    left = left.reshaped((*left.shape[:-1], 1, inner)).expanded(everything)
    right = right.permuted([*range(right.ndim - 2), right.ndim - 1, right.ndim - 2])
    right = right.reshaped((*right.shape[:-2], 1, shape[-1], inner)).expanded(everything)
    if inner == 1:
        return (widened(left) * widened(right)).reshaped(site.shape)
    shared = [axis for axis in left.axes if axis < row and axis in right.axes]
    orders = [[axis for axis in x.order if axis in (*x.axes, summed)] for x in (left, right)]
    free = [axis for order in orders for axis in order if axis not in (*shared, summed)]
    numbers = record(
        "dot",
        lhs_batching_dimensions=[orders[0].index(axis) for axis in shared],
        rhs_batching_dimensions=[orders[1].index(axis) for axis in shared],
        lhs_contracting_dimensions=[orders[0].index(summed)],
        rhs_contracting_dimensions=[orders[1].index(summed)],
    )
    held = site.function.one(
        "dot_general",
        [left.stored(orders[0]), right.stored(orders[1])],
        (left.sizes(shared + free), compute_dtype(site.dtype)),
        dot_dimension_numbers=numbers,
        precision_config=FULL_PRECISION,
    )
    return wrap(site.function, held, shape, shared + free).reshaped(site.shape)
