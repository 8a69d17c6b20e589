"""Kernels that reduce each line of a tensor and then write it: the base, and the softmaxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from proa.backends.opencl._kernels import Extent, KernelWorkload, bad_index, source_for
from proa.backends.opencl._launches import Argument, Launch, Local
from proa.backends.opencl._source import defines, element, maths, number
from proa.backends.opencl._workload import OneOp, Q, runs
from proa.compiler.opencl import ceil_div
from proa.rules.dtypes import DType, compute_dtype
from proa.runtime import LogSoftmaxQueueDescriptor

_TEAMS = (256, 128, 64, 32, 16, 8)
_VECTORS_FOR_EACH_MEMBER = 2
_LONG_RUN = 64
_WIDEST = 16


class LinesWorkload(KernelWorkload[Q]):
    """Launches the kernels that build on lines.cl."""

    functions: ClassVar[tuple[str, ...]] = ()  # the elementwise ops that they call

    @property
    def dtype(self) -> DType:
        return self.outputs[0].dtype

    def lanes(self, extent: Extent) -> int:
        """A GPU loads 16 bytes at once. A CPU spreads a loop's cost over two vectors, if it can."""
        native = max(self.device.vector_width, 4)
        neighbours = extent.inner if extent.inner > 1 else extent.size
        doubles = not self.device.is_gpu and neighbours >= _LONG_RUN
        return min(2 * native, _WIDEST) if doubles else native

    def lines_source(self, file: str, extent: Extent, team: bool = False) -> str:
        lanes = self.lanes(extent)
        header = defines(LANES=lanes, TEAM=team, ACROSS=extent.inner > 1)
        header += element("TERM", self.dtype, lanes)
        header += "".join(maths(op_type, self.dtype, lanes) for op_type in self.functions)
        return source_for(self.dtype, "totals", "lines", file, header=header)

    def along_lines(
        self, file: str, name: str, extent: Extent, *arguments: Argument
    ) -> Sequence[Launch]:
        shares = extent.outer * ceil_div(extent.inner, self.lanes(extent))
        vector_bytes = self.lanes(extent) * compute_dtype(self.dtype).itemsize

        def launches(team: int) -> list[Launch]:
            source = self.lines_source(file, extent, team > 0)
            shared = [Local(team * vector_bytes)] if team else []
            return [self.launch(source, name, shares, *shared, *extent, *arguments, group=team)]

        key = (name, self.dtype.name, [size.bit_length() for size in extent])
        return self.tune(key, self._teams(extent, shares), launches)

    def _teams(self, extent: Extent, shares: int) -> list[int]:
        """How many work-items might share a line, the best guess first. 0 is one, on its own."""
        if not self.device.is_gpu:
            return [0]
        vectors = extent.size if extent.inner > 1 else ceil_div(extent.size, self.lanes(extent))
        teams = [team for team in _TEAMS if team * _VECTORS_FOR_EACH_MEMBER <= vectors]
        # Along an inner axis, it is work-items on their own that read neighbouring addresses.
        gains_little = extent.inner > 1 or not self.device.has_local_memory
        return [0, *teams] if gains_little and self.fills_device(shares) else [*teams, 0]


class _SoftmaxWorkload(LinesWorkload[Q]):
    functions = ("exp", "log1p")

    def scaled(self, name: str, logarithm: bool) -> Sequence[Launch]:
        extent = Extent.around(self.outputs[0].shape, self.parameters.dim)
        beta = number(self.parameters.beta, self.dtype)
        return self.along_lines(
            "softmax", name, extent, *self.inputs, *self.outputs, beta, logarithm
        )


@runs("log_softmax")
class ClLogSoftmaxWorkload(_SoftmaxWorkload[LogSoftmaxQueueDescriptor]):
    """The logarithm of the softmax of `beta * input` along `dim`, for any axis and any `beta`."""

    def configure(self) -> Sequence[Launch]:
        return self.scaled("softmax", logarithm=True)


@runs("softmax")
class ClSoftmaxWorkload(_SoftmaxWorkload[OneOp]):
    def configure(self) -> Sequence[Launch]:
        return self.scaled("softmax", logarithm=False)


@runs("softmax_grad", "log_softmax_grad")
class ClSoftmaxGradWorkload(_SoftmaxWorkload[OneOp]):
    def configure(self) -> Sequence[Launch]:
        return self.scaled("softmax_grad", logarithm=self.parameters.op_type == "log_softmax_grad")


@runs("log_softmax_at", "log_softmax_at_grad")
class ClLogSoftmaxAtWorkload(_SoftmaxWorkload[OneOp]):
    def configure(self) -> Sequence[Launch]:
        shape = self.inputs[-2].shape
        dim, name = len(shape) - 1, self.parameters.op_type
        arguments = (*self.inputs, *self.outputs, bad_index(dim, shape[dim]))
        return self.along_lines("softmax", name, Extent.around(shape, dim), *arguments)
