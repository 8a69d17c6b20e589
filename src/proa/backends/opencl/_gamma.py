"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._kernels import KernelWorkload, source_for
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._source import number
from proa.backends.opencl._workload import OneOp, runs
from proa.ir import OpDesc

_HIGHEST_ORDER = 8


@runs("log_gamma")
class ClLogGammaWorkload(KernelWorkload[OneOp]):
    @classmethod
    def why_not(cls, op: OpDesc, device: ClDevice) -> str | None:
        if op.descriptor.order > _HIGHEST_ORDER:
            return f"an order above {_HIGHEST_ORDER} needs more range than its dtype has"
        return super().why_not(op, device)

    def configure(self) -> Sequence[Launch]:
        (input,), order = self.inputs, self.parameters.order
        scale = number((-1) ** order * math.factorial(max(order - 1, 0)), input.dtype)
        arguments = (input.numel, input, order, scale, self.outputs[0])
        return [self.launch(source_for(input.dtype, "gamma"), "log_gamma", input.numel, *arguments)]
