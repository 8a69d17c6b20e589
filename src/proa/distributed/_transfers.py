"""How the elements travel. Each function takes a contiguous CPU tensor, and leaves it as it is.

MPI only moves bytes. Proa's own kernels combine them in the order of the ranks, so every dtype
works, and an element's result depends neither on the rank nor on the tensor around it.
"""

from __future__ import annotations

import enum
import functools
from typing import TYPE_CHECKING

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa.distributed._channel import Channel, Steps
from proa.rules.dtypes import compute_dtype

if TYPE_CHECKING:
    from mpi4py import MPI

# Up to here latency counts for more than traffic, and every rank combines everything itself.
_SMALL_BYTES = 1 << 17
_REDUCED_AT_ONCE = 1 << 25
_SENT_AT_ONCE = 1 << 30  # an MPI before version 4 counts in 32 bits


class ReduceOp(enum.Enum):
    """How the ranks' tensors are combined. `AVG` is for floats, and the bitwise ones are not."""

    __module__ = "proa.distributed"

    SUM = enum.auto()
    AVG = enum.auto()
    PRODUCT = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    BAND = enum.auto()
    BOR = enum.auto()
    BXOR = enum.auto()


BITWISE = {
    ReduceOp.BAND: ops.bitwise_and,
    ReduceOp.BOR: ops.bitwise_or,
    ReduceOp.BXOR: ops.bitwise_xor,
}
_COMBINE = {
    ReduceOp.SUM: ops.add,
    ReduceOp.AVG: ops.add,
    ReduceOp.PRODUCT: ops.mul,
    ReduceOp.MIN: ops.minimum,
    ReduceOp.MAX: ops.maximum,
    **BITWISE,
}


def gathered(channel: Channel, tensor: Tensor) -> Steps:
    """The ranks' tensors, along a new first axis."""
    result, count = _C.empty((channel.size, *tensor.shape), tensor.dtype), tensor.numel()
    if channel.comm and 0 < count * tensor.dtype.itemsize * channel.size <= _SENT_AT_ONCE:
        total = count * channel.size
        yield channel.comm.Iallgather(memory(tensor, 0, count), memory(result, 0, total))
        return result
    ops.copy_(ops.select(result, 0, channel.rank), tensor)
    for root in range(channel.size):
        yield from _spread(channel, ops.select(result, 0, root), root)
    return result


def broadcast_from(root: int, channel: Channel, tensor: Tensor) -> Steps:
    result = tensor if channel.rank == root else _C.empty(tensor.shape, tensor.dtype)
    yield from _spread(channel, result, root)
    return result


def reduced(op: ReduceOp, channel: Channel, tensor: Tensor) -> Steps:
    """Each rank combines one share of a large tensor, and then hands that to the others."""
    comm, size, dtype, count = channel.comm, channel.size, tensor.dtype, tensor.numel()
    if comm is None or count * dtype.itemsize * size <= _SMALL_BYTES or count < size:
        return _combined(op, (yield from gathered(channel, tensor)))
    result, done = _C.empty((count,), dtype), 0
    while share := min(count - done, max(_REDUCED_AT_ONCE // dtype.itemsize, size)) // size:
        parts, span = _C.empty((size, share), dtype), share * size
        yield comm.Ialltoall(memory(tensor, done, span), memory(parts, 0, span))
        own = _combined(op, parts)
        yield comm.Iallgather(memory(own, 0, share), memory(result, done, span))
        done += span
    if done < count:
        result[done:] = yield from reduced(op, channel, tensor.reshape(-1)[done:])
    return result.reshape(tensor.shape)


def _combined(op: ReduceOp, parts: Tensor) -> Tensor:
    size, dtype, combine = parts.shape[0], parts.dtype, _COMBINE[op]
    if compute_dtype(dtype) is not dtype:
        return ops.cast(_combined(op, ops.cast(parts, compute_dtype(dtype))), dtype)
    total = ops.select(parts, 0, 0)
    for rank in range(1, size):
        total = combine(total, ops.select(parts, 0, rank))
    return ops.div(total, size) if op is ReduceOp.AVG else total


def _spread(channel: Channel, tensor: Tensor, root: int) -> Steps:
    if channel.comm:
        count, most = tensor.numel(), _SENT_AT_ONCE // tensor.dtype.itemsize
        for first in range(0, count, most):
            yield channel.comm.Ibcast(memory(tensor, first, min(most, count - first)), root)


def memory(tensor: Tensor, first: int, count: int) -> MPI.buffer:
    size = tensor.dtype.itemsize
    return _buffer_type().fromaddress(tensor.data_ptr() + first * size, count * size)


@functools.cache
def _buffer_type() -> type[MPI.buffer]:
    from mpi4py import MPI

    return MPI.buffer
