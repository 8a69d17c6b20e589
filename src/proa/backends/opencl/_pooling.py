"""Pooling and its gradients. Tables say where the windows lie, whether they slide or adapt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._kernels import Extent, source_for
from proa.backends.opencl._launches import Argument, Launch
from proa.backends.opencl._rows import LinesWorkload
from proa.backends.opencl._source import element, number
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div
from proa.rules import dtypes
from proa.rules.dtypes import compute_dtype

_AXES = 3
_LARGEST_PLANE = (1 << 31) - 1


class _Axis(NamedTuple):
    """The windows along one axis of `size` places, as the rows (first, taps, counted)."""

    size: int
    dilation: int
    reaches: NDArray[np.int64]

    def covers(self) -> NDArray[np.int64]:
        """For each place, a range that has all windows which hold it."""
        first, taps, _ = self.reaches.T
        # Where padding cuts into dilated windows, their ends do not ascend.
        lowest = np.minimum.accumulate(first[::-1])[::-1]
        highest = np.maximum.accumulate(first + (taps - 1) * self.dilation)
        places = np.arange(self.size)
        return np.stack([highest.searchsorted(places), lowest.searchsorted(places, "right")], 1)


def _adaptive(size: int, count: int) -> _Axis:
    edges = np.arange(count + 1) * size
    first = edges[:-1] // max(count, 1)
    taps = -(-edges[1:] // max(count, 1)) - first
    return _Axis(size, 1, np.stack([first, taps, taps], 1))


def _sliding(size: int, count: int, axis: int, parameters: Any) -> _Axis:
    kernel, dilation = parameters.kernel_size[axis], parameters.dilation[axis]
    before, after = parameters.padding[axis :: len(parameters.kernel_size)]
    starts = np.arange(count) * parameters.stride[axis] - before
    skipped, inside, padded = (
        np.clip(-((starts - end) // dilation), 0, kernel) for end in (0, size, size + after)
    )
    taps = inside - skipped
    counted = padded if getattr(parameters, "count_include_pad", False) else taps
    return _Axis(size, dilation, np.stack([starts + skipped * dilation, taps, counted], 1))


class _PoolingWorkload(LinesWorkload[OneOp]):
    def lay_out(self, whole: ClTensorHandle, pooled: ClTensorHandle) -> None:
        parameters = self.parameters
        slides = "kernel_size" in parameters.fields
        rank = len(getattr(parameters, "kernel_size" if slides else parameters.fields[0]))
        sides = enumerate(zip(whole.shape[-rank:], pooled.shape[-rank:], strict=True))
        axes = [_sliding(*pair, i, parameters) if slides else _adaptive(*pair) for i, pair in sides]
        if max(math.prod(x.shape[-rank:]) for x in (whole, pooled)) > _LARGEST_PLANE:
            raise OverflowError(
                f"{self.data.title}: the planes of {whole.shape} are too large for opencl"
            )
        self.axes = [_adaptive(1, 1)] * (_AXES - rank) + axes
        self.planes = math.prod(whole.shape[:-rank])

    @property
    def divisor(self) -> np.generic:
        return number(getattr(self.parameters, "divisor", 0), self.dtype)

    def over_windows(self, name: str, *arguments: Argument) -> Launch:
        return self._launch(name, self._stretches([len(x.reaches) for x in self.axes]), *arguments)

    def share_out(self, grad: ClTensorHandle, places: ClTensorHandle | None) -> Launch:
        """Each window's gradient goes to its place, or without `places` to all of its elements."""
        arguments = (grad, places, self.divisor, self.outputs[0])
        # Handing out stores every step, which for 16-bit floats would round it.
        if not self.device.is_gpu and compute_dtype(self.dtype) is self.dtype:
            return self._launch("hand_out_shares", self.planes, *arguments)
        covers = self._ints(np.concatenate([axis.covers() for axis in self.axes]))
        items = self._stretches([axis.size for axis in self.axes])
        return self._launch("collect_shares", items, covers, *arguments)

    @property
    def span(self) -> int:
        return 1 if self.device.is_gpu else super().span

    def _stretches(self, sides: Sequence[int]) -> int:
        return self.planes * math.prod(sides[:-1]) * ceil_div(sides[-1], self.span)

    def _launch(self, name: str, items: int, *arguments: Argument) -> Launch:
        dtype = self.inputs[0].dtype
        if dtype.is_floating_point:
            source = source_for(dtype, "totals", "pooling", header=element("TERM", dtype))
        else:
            source = source_for(dtype, "pooling")
        geometry = np.array([(x.size, len(x.reaches), x.dilation) for x in self.axes]).T
        tables = map(self._ints, (geometry, np.concatenate([x.reaches for x in self.axes])))
        return self.launch(source, name, items, self.planes, self.span, *tables, *arguments)

    def _ints(self, array: NDArray[np.int64]) -> ClTensorHandle:
        return self.table(np.ascontiguousarray(array, np.int32))


@runs("max_pool", "max_pool_indices", "adaptive_max_pool_indices")
class ClMaxPoolWorkload(_PoolingWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,), (output,) = self.inputs, self.outputs
        self.lay_out(input, output)
        results = (output, None) if self.parameters.op_type == "max_pool" else (None, output)
        return [self.over_windows("find_largest", input, *results)]


@runs("max_pool_grad")
class ClMaxPoolGradWorkload(_PoolingWorkload):
    def configure(self) -> Sequence[Launch]:
        grad, input = self.inputs
        self.lay_out(input, grad)
        places = self.temporary(grad.shape, dtypes.int64)
        return [
            self.over_windows("find_largest", input, None, places),
            self.share_out(grad, places),
        ]


@runs("avg_pool", "adaptive_avg_pool")
class ClAvgPoolWorkload(_PoolingWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,), (output,) = self.inputs, self.outputs
        self.lay_out(input, output)
        if not all(axis.reaches[:, 1].tolist() == [axis.size] for axis in self.axes):
            return [self.over_windows("average", input, self.divisor, output)]
        counted = math.prod([int(axis.reaches[0, 2]) for axis in self.axes])
        divisor = self.divisor or number(counted, self.dtype)
        extent = Extent(self.planes, input.numel // self.planes, 1)
        return self.along_lines("means", "average_lines", extent, input, divisor, output)


@runs("avg_pool_grad", "adaptive_avg_pool_grad")
class ClAvgPoolGradWorkload(_PoolingWorkload):
    def configure(self) -> Sequence[Launch]:
        (grad,), (slopes,) = self.inputs, self.outputs
        self.lay_out(slopes, grad)
        return [self.share_out(grad, None)]
