"""What the workloads of the hand-written kernels share: their sources, launches and walks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Argument, Launch, Status
from proa.backends.opencl._source import defines, element, kernel_file
from proa.backends.opencl._workload import ClBaseWorkload, Q
from proa.compiler.opencl import ceil_div
from proa.ir import OpDesc
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype

_GPU_GROUP = 128
# How many neighbouring elements a work-item takes, so that finding the first is a small share.
_GPU_SPAN, _CPU_SPAN = 4, 2048
_ITEMS_FOR_EACH_UNIT = 256  # with fewer, a GPU mostly waits for its memory


class Extent(NamedTuple):
    """A contiguous tensor as (outer, size, inner): lines of `size` elements, `inner` apart."""

    outer: int
    size: int
    inner: int

    @classmethod
    def around(cls, shape: Sequence[int], dim: int) -> Extent:
        """A 0-d tensor is one line."""
        return cls(
            math.prod(shape[:dim]), math.prod(shape[dim : dim + 1]), math.prod(shape[dim + 1 :])
        )

    @property
    def lines(self) -> int:
        return self.outer * self.inner


class KernelWorkload(ClBaseWorkload[Q]):
    """Its kernels take all sizes at run time, each as a `long`."""

    @classmethod
    def why_not(cls, op: OpDesc, device: ClDevice) -> str | None:
        return device.why_not(dtypes.int64)

    @property
    def span(self) -> int:
        return _GPU_SPAN if self.device.is_gpu else _CPU_SPAN

    def fills_device(self, items: int) -> bool:
        """Whether more work-items than these would not pay for the extra work of splitting."""
        return not self.device.is_gpu or items >= _ITEMS_FOR_EACH_UNIT * self.device.compute_units

    def launch(
        self, source: str, name: str, items: int, *arguments: Argument, group: int | None = None
    ) -> Launch:
        """On `items` work-items or a few more, or with `group` on `items` groups of that size."""
        given = [np.int64(x) if isinstance(x, int) else x for x in arguments]
        if group:
            return Launch(source, name, given, (items * group,), (group,))
        size = _GPU_GROUP if self.device.is_gpu else 1
        return Launch(source, name, given, (items,), (size,), may_shrink=True)

    def walk(
        self,
        source: str,
        name: str,
        shape: Sequence[int],
        views: Sequence[ClTensorHandle],
        *arguments: Argument,
        span: int | None = None,
    ) -> Launch:
        """A kernel of walk.cl, which goes through `shape` by the strides of up to three `views`."""
        axes: list[list[int]] = []
        absent = [0] * (3 - len(views))
        for axis in reversed([d for d, size in enumerate(shape) if size != 1]):
            strides = [view.strides[axis] for view in views] + absent
            if axes and strides == [stride * axes[-1][3] for stride in axes[-1][:3]]:
                axes[-1][3] *= shape[axis]
            else:
                axes.append([*strides, shape[axis]])
        axes = axes or [[0, 0, 0, 1]]
        table = np.array([[view.offset for view in views] + absent + [len(axes)], *axes], np.int64)
        span = span or self.span
        items = ceil_div(axes[0][3], span) * math.prod([axis[3] for axis in axes[1:]])
        return self.launch(source, name, items, self.table(table), span, *arguments)


@functools.cache
def source_for(dtype: DType, *files: str, header: str = "") -> str:
    """The kernels of `files` for elements of `dtype`."""
    bits = 8 * compute_dtype(dtype).itemsize if dtype.is_floating_point else 0
    texts = [kernel_file(name) for name in ("elements", *files)]
    return "\n".join([defines(FLOAT_BITS=bits), element("ITEM", dtype), header, *texts])


def at_least_1d(handle: ClTensorHandle) -> ClTensorHandle:
    return handle if handle.shape else handle.view((1,), (0,))


def bad_index(dim: int, size: int) -> Status:
    return Status(
        lambda index, *_: IndexError(f"index {index} is out of range for dim {dim} of size {size}")
    )
