"""Layer norm, RMS norm and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._kernels import Extent
from proa.backends.opencl._launches import Argument, Launch
from proa.backends.opencl._rows import LinesWorkload
from proa.backends.opencl._source import number
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div
from proa.rules.dtypes import compute_dtype

_MOMENTS = 3  # numbers for each line
_CPU_LINES = 32  # in one part of the weight's gradient; more would leave the cache between columns


class _NormWorkload(LinesWorkload[OneOp]):
    @property
    def extent(self) -> Extent:
        shape, normalized = self.inputs[0].shape, self.parameters.normalized_shape
        return Extent(math.prod(shape[: -len(normalized)]), math.prod(normalized), 1)

    def normalize(self, name: str, *tensors: Argument) -> Sequence[Launch]:
        eps = number(self.parameters.eps, self.dtype)
        centered = self.parameters.op_type.startswith("layer_norm")
        return self.along_lines("norms", name, self.extent, *tensors, eps, centered)


@runs("layer_norm", "rms_norm")
class ClNormWorkload(_NormWorkload):
    def configure(self) -> Sequence[Launch]:
        input, weight, bias, *_ = *self.inputs, None
        return self.normalize("normalize_lines", input, weight, bias, self.outputs[0])


@runs("layer_norm_grad", "rms_norm_grad")
class ClNormGradWorkload(_NormWorkload):
    def configure(self) -> Sequence[Launch]:
        grad, input, weight, *_ = self.inputs
        slopes, weight_grad, bias_grad, *_ = *[x if x.numel else None for x in self.outputs], None
        if not weight_grad and not bias_grad:
            return self.normalize("normalize_lines_grad", grad, input, weight, slopes, None)
        moments = self.temporary((self.extent.outer, _MOMENTS), compute_dtype(self.dtype))
        return [
            *self.normalize("normalize_lines_grad", grad, input, weight, slopes, moments),
            *self._sum_columns(moments, weight_grad, bias_grad),
        ]

    def _sum_columns(
        self, moments: ClTensorHandle, *results: ClTensorHandle | None
    ) -> list[Launch]:
        (lines, size, _), lanes = self.extent, self.lanes(self.extent)
        source = self.lines_source("norms", self.extent)
        span = math.isqrt(lines) + 1 if self.device.is_gpu else _CPU_LINES
        count, bundles = ceil_div(lines, span), ceil_div(size, lanes)
        parts = self.temporary((count, bundles, 2, lanes), moments.dtype)
        tensors = (*self.inputs[:2], moments, parts)
        return [
            self.launch(source, "affine_grad_parts", count * bundles, lines, size, span, *tensors),
            self.launch(source, "affine_grad", bundles, count, size, parts, *results),
        ]
