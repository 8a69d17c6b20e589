"""Restates the reductions that are not linear in ops that forward mode knows."""

from __future__ import annotations

from collections.abc import Callable

from proa import ir
from proa.ir import OpDesc, Value, ops
from proa.transforms._fitting import reshaped

_MAX_FACTORS = 32


def _product(op: OpDesc) -> tuple[Value, ...] | None:
    (result,), dims = op.operands, op.descriptor.dim
    sizes = [result.shape[dim] for dim in dims]
    if not sizes or not all(isinstance(n, int) and 0 < n <= _MAX_FACTORS for n in sizes):
        return None
    for dim, size in zip(dims, sizes, strict=True):
        result, *factors = (ops.slice(result, dim, i, i + 1) for i in range(size))
        for factor in factors:
            result = ops.mul(result, factor)
    return (reshaped(result, op.outputs[0].shape),)


def _extreme(op: OpDesc) -> tuple[Value, ...]:
    """Near each point it is a weighted sum, whose weights are the op's own gradient."""
    (source,), (out,), node = op.operands, op.outputs, ir.OPS[op.type].gradient
    assert node is not None
    (extreme,) = ir.make([ops.detach(source)], op.descriptor)
    assert extreme.producer is not None
    weights = node.gradient(extreme.producer, [ops.full(out.shape, 1, out.dtype)], 0)
    total = ops.sum(ops.mul(source, weights), op.descriptor.dim, op.descriptor.keepdim)
    return (ops.reattach(extreme, total),)


def _extreme_along(op: OpDesc) -> tuple[Value, ...] | None:
    """Not its composite, in which ties would share the gradient."""
    (source,), dim, shape = op.operands, op.descriptor.dim, op.outputs[0].shape
    if not source.ndim:
        return None
    index = (ops.argmax if op.descriptor.largest else ops.argmin)(source, dim, True)
    return reshaped(ops.gather(source, dim, index), shape), reshaped(index, shape)


RESTATEMENTS: dict[str, Callable[[OpDesc], tuple[Value, ...] | None]] = {
    "prod": _product,
    "amax": _extreme,
    "amin": _extreme,
    "extreme_along": _extreme_along,
}
