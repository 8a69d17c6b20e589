"""Tensor handles: typed memory that a backend's workloads read and write."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, cast

from proa import _C
from proa._C import Tensor
from proa.ir import contiguous_strides
from proa.rules.dtypes import DType
from proa.runtime._feeds import as_tensor, check_type
from proa.runtime._lowering import lower
from proa.runtime._steps import CopyStep


class ITensorHandle(ABC):
    """A tensor in a backend's memory.

    A `weak` handle stands for a Python number, and promotes as one.
    """

    weak = False

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype

    @abstractmethod
    def upload(self, data: object) -> None:
        """Copies in a tensor, NumPy array or nested list of this shape and dtype."""

    @abstractmethod
    def download(self) -> Tensor:
        """A fresh copy of the contents."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape}, {self.dtype})"


class Buffer:
    """The memory behind a handle and its views. Without `memory`, a plan finds it a place."""

    __slots__ = ("memory", "nbytes")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.memory: Tensor | None = None


class HostTensorHandle(ITensorHandle):
    """Host memory. `strides` and `offset` count elements of `buffer`, and never change."""

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.strides = cast("tuple[int, ...]", contiguous_strides(self.shape))
        self.offset = 0
        self.buffer = Buffer(math.prod(self.shape) * dtype.itemsize)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        dense = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or a == b for size, a, b in dense)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Self:
        """The same memory, from `offset` elements further on."""
        view = object.__new__(type(self))
        view.shape, view.strides, view.offset = tuple(shape), tuple(strides), self.offset + offset
        view.dtype, view.buffer = self.dtype, self.buffer
        return view

    def temporary_like(self) -> HostTensorHandle:
        return HostTensorHandle(self.shape, self.dtype)

    def allocate(self) -> Self:
        """Gives the handle zeroed memory of its own, for use outside a plan."""
        self.buffer.memory = _C.empty(self.shape, self.dtype)
        lower([CopyStep(ConstTensorHandle(False), self)]).plan.run(())
        return self

    def upload(self, data: object) -> None:
        self.check_has_memory("upload")
        tensor = as_tensor("upload: data", data, self.dtype)
        check_type("upload: data", tensor, self.shape, self.dtype, {})
        source = HostTensorHandle(self.shape, self.dtype)
        lower([CopyStep(source, self)], inputs=[source]).plan.run([tensor])

    def download(self) -> Tensor:
        self.check_has_memory("download")
        results = lower([], results=[self]).plan.run(())
        assert results is not None
        return results[0]

    def check_has_memory(self, action: str) -> None:
        if self.buffer.memory is None:
            raise RuntimeError(f"{action}: {self} has memory only while its network runs")


class ConstTensorHandle(HostTensorHandle):
    """A read-only copy of a tensor, NumPy array or nested list, in host memory."""

    def __init__(self, data: object, dtype: DType | None = None) -> None:
        tensor = as_tensor("ConstTensorHandle: data", data, dtype)
        super().__init__(tensor.shape, dtype or tensor.dtype)
        self.buffer.memory = _C.empty(self.shape, self.dtype)
        super().upload(tensor)

    @classmethod
    def adopt(cls, tensor: Tensor) -> Self:
        """A handle on `tensor` itself, which nobody will change."""
        handle = object.__new__(cls)
        HostTensorHandle.__init__(handle, tensor.shape, tensor.dtype)
        if not handle.view(tensor.shape, tensor._strides).is_contiguous:
            return cls(tensor)
        handle.buffer.memory = tensor
        return handle

    def upload(self, data: object) -> None:
        raise TypeError("upload: a ConstTensorHandle is read-only")


def overwrite(target: Tensor, source: Tensor) -> None:
    """Copies as a program's write-back does: outside autograd, and with a new version."""
    old, new = (HostTensorHandle(target.shape, target.dtype) for _ in range(2))
    lower([], inputs=[old, new], write_backs={0: new}).plan.run([target, source])
