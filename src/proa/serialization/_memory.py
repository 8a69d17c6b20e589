"""Tensors as views of blocks of memory, which is how both formats keep shared tensors shared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError
from proa._placement import HOST, moved
from proa.rules.dtypes import DType, bool_
from proa.serialization._errors import damaged, truncated
from proa.serialization._limits import MAX_DIMS, checked_counts, checked_shape

Bytes = NDArray[np.uint8]

_CHUNK_BYTES = 1 << 22


@dataclass(eq=False)
class Block:
    """Consecutive elements, to be written once."""

    dtype: DType
    data: Bytes

    @property
    def count(self) -> int:
        return self.data.size // self.dtype.itemsize


@dataclass
class View:
    """Where a tensor lies in its block, counted in elements."""

    block: Block
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_whole_block(self) -> bool:
        return math.prod(self.shape) == self.block.count and _is_dense(self.shape, self.strides)


def values_of(tensor: Tensor) -> Tensor:
    """A plain tensor without history on the same memory."""
    if tensor.ndim > MAX_DIMS:
        raise ValueError(f"save: a tensor has {tensor.ndim} dimensions; the limit is {MAX_DIMS}")
    return _C.as_subclass(Tensor, _C.with_values(tensor, "save()"))


def lay_out(tensors: Sequence[Tensor]) -> list[View]:
    """A view for each tensor. Those whose memory overlaps get one block."""
    views: dict[int, View] = {}
    for group in _overlapping(tensors):
        members = [tensors[index] for index in group]
        first = members[0]
        if any(member.dtype is not first.dtype for member in members):
            names = sorted({member.dtype.name for member in members})
            raise DTypeError(f"save: tensors of {' and '.join(names)} share memory; clone one")
        if len(members) == 1 and _extent(first.shape, first._strides) > first.numel():
            members = [first := first.contiguous()]  # nothing else needs the gaps
        size = max(map(_end, members)) - first.data_ptr()
        block = Block(first.dtype, (_fetched if first._device else _bytes_from)(members, size))
        for index, member in zip(group, members, strict=True):
            offset = (member.data_ptr() - first.data_ptr()) // first.dtype.itemsize
            views[index] = View(block, offset, tuple(member.shape), member._strides)
    return [views[index] for index in range(len(tensors))]


def read_block(stream: IO[bytes], dtype: DType, shape: Sequence[int]) -> Tensor:
    """The caller has checked that the file is large enough."""
    block = _C.empty(shape, dtype)
    data = bytes_of(block)
    read_into(stream, data)
    if dtype is bool_ and data.max(initial=0) > 1:
        raise damaged("a bool is neither 0 nor 1")
    return block


def read_into(stream: IO[bytes], data: Bytes) -> None:
    done = 0
    while done < data.size:
        chunk = stream.read(min(data.size - done, _CHUNK_BYTES))
        if not chunk:
            raise truncated(f"a tensor has {done} of its {data.size} bytes")
        data[done : done + len(chunk)] = np.frombuffer(chunk, np.uint8)
        done += len(chunk)


def bytes_of(block: Tensor) -> Bytes:
    """The memory of a contiguous tensor, or a copy of a device's."""
    return _bytes_from([moved(block, HOST)], block.numel() * block.dtype.itemsize)


def view_of(block: Tensor, offset: Any, shape: Any, strides: Any) -> Tensor:
    """A leaf on the memory of a contiguous tensor, laid out as a file says."""
    checked_counts([offset])
    shape, strides = checked_shape(shape), checked_counts(strides)
    extent = _extent(shape, strides)
    if extent == 0:
        return moved(_C.empty(shape, block.dtype), block._device)
    if offset + extent > block.numel():
        raise damaged(f"a tensor reaches element {offset + extent} of a block of {block.numel()}")
    return _C.as_subclass(Tensor, ops.lattice(block.view(-1), shape, strides, (offset,)))


def _overlapping(tensors: Sequence[Tensor]) -> list[list[int]]:
    """The tensors' indices in groups, each ordered by address."""
    groups: list[list[int]] = []
    reach = 0
    filled = (index for index, tensor in enumerate(tensors) if tensor.numel())
    for index in sorted(filled, key=lambda index: tensors[index].data_ptr()):
        if tensors[index].data_ptr() >= reach:
            groups.append([])
        groups[-1].append(index)
        reach = max(reach, _end(tensors[index]))
    return groups + [[index] for index, tensor in enumerate(tensors) if not tensor.numel()]


def _bytes_from(owners: Sequence[Tensor], size: int) -> Bytes:
    """Memory from the first owner's start. The array keeps the owners alive."""
    if size == 0:
        return np.empty(0, np.uint8)
    address = owners[0].data_ptr()
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
    return np.asarray(SimpleNamespace(owners=owners, __array_interface__=interface))


def _fetched(owners: Sequence[Tensor], size: int) -> Bytes:
    """As `_bytes_from`, of a device's tensors."""
    first, element = owners[0], np.dtype(f"u{owners[0].dtype.itemsize}")
    if len(owners) == 1 and first.is_contiguous():
        return bytes_of(first)
    data = np.zeros(size, np.uint8)
    for owner in owners:
        strides = [stride * element.itemsize for stride in owner._strides]
        place: Any = np.ndarray(
            owner.shape, element, data, owner.data_ptr() - first.data_ptr(), strides
        )
        place[...] = bytes_of(owner.cpu()).view(element).reshape(owner.shape)
    return data


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, gaps included."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return last + 1 if all(shape) else 0


def _end(tensor: Tensor) -> int:
    return tensor.data_ptr() + _extent(tensor.shape, tensor._strides) * tensor.dtype.itemsize


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return 0 in shape or all(
        size == 1 or strides[dim] == math.prod(shape[dim + 1 :]) for dim, size in enumerate(shape)
    )
