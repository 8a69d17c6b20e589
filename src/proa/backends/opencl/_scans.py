"""Recurrences along a line: cumulative sums and products, running extremes, and `nonzero`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa._errors import ShapeError
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._kernels import Extent, KernelWorkload, source_for
from proa.backends.opencl._launches import Launch, Status
from proa.backends.opencl._source import defines, maths
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div
from proa.rules import dtypes

_SHORT_LINE = 128  # going through it in turn takes less than two more launches
_STATE_WORDS = 2


class _ScanWorkload(KernelWorkload[OneOp]):
    def scan(
        self,
        source: str,
        dim: int,
        terms: ClTensorHandle,
        output: ClTensorHandle,
        factors: ClTensorHandle | None = None,
        flag: bool = False,
    ) -> list[Launch]:
        """Few long lines are cut into chunks, about as many as each has elements."""
        extent = Extent.around(terms.shape, dim)
        lines, size = extent.lines, extent.size
        span = max(size, 1) if size <= _SHORT_LINE or self.fills_device(lines) else math.isqrt(size)
        chunks = lines * ceil_div(size, span)
        steps, shape = {"scan_chunks": chunks}, (chunks, _STATE_WORDS)
        states: list[ClTensorHandle | None] = [None, None]
        if span < size:
            steps = {"summarize_chunks": chunks, "carry_over_chunks": lines, **steps}
            states = [self.temporary(shape, dtypes.int64) for _ in states]
        arguments = (lines, size, extent.inner, span, terms, factors, flag, output, *states)
        return [self.launch(source, name, items, *arguments) for name, items in steps.items()]


@runs("linear_scan")
class ClLinearScanWorkload(_ScanWorkload):
    def configure(self) -> Sequence[Launch]:
        (factors, terms), parameters = self.inputs, self.parameters
        header = defines(LINEAR=1) + maths("add", terms.dtype) + maths("mul", terms.dtype)
        source = source_for(terms.dtype, "scans", header=header)
        return self.scan(
            source, parameters.dim, terms, self.outputs[0], factors, parameters.reverse
        )


@runs("running_extreme")
class ClRunningExtremeWorkload(_ScanWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,), parameters = self.inputs, self.parameters
        source = source_for(input.dtype, "scans", header=defines(EXTREME=1))
        return self.scan(source, parameters.dim, input, self.outputs[0], flag=parameters.largest)


@runs("repeated_positions")
class ClRepeatedPositionsWorkload(_ScanWorkload):
    checks_inputs = True

    def configure(self) -> Sequence[Launch]:
        (counts,), wanted = self.inputs, self.parameters.size

        def explain(place: int, number: int, _: int) -> Exception:
            if place < 0:
                return ShapeError(f"the counts add up to {number}, not {wanted}")
            if number < 0:
                return ValueError(f"counts must not be negative, but count {place} is {number}")
            return ShapeError("the counts give too many elements to count")

        source = source_for(counts.dtype, "scans", header=defines(COUNTS=1))
        totals = self.temporary(counts.shape, dtypes.int64)
        arguments = (counts.numel, wanted, counts, totals, self.outputs[0], Status(explain))
        return [
            *self.scan(source, 0, counts, totals),
            self.launch(source, "repeat_positions", wanted + 1, *arguments),
        ]
