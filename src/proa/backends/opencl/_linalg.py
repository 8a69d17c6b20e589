"""Factorisations and triangular solves, with a work-group for each matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa._errors import LinAlgError
from proa.backends.opencl._kernels import KernelWorkload, source_for
from proa.backends.opencl._launches import Argument, Launch, Status
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div

_GROUPS = (256, 64, 16, 1)
_COLUMNS = 32  # of a right-hand side, for each work-group


class _MatrixWorkload(KernelWorkload[OneOp]):
    @property
    def matrices(self) -> int:
        return math.prod(self.inputs[0].shape[:-2])

    def in_groups(self, count: int, *arguments: Argument) -> Sequence[Launch]:
        input, name = self.inputs[0], self.parameters.op_type
        source = source_for(input.dtype, "linalg")
        most = max(math.prod(self.outputs[0].shape[-2:]), 1) if self.device.is_gpu else 1

        def launches(group: int) -> list[Launch]:
            return [self.launch(source, name, count, *arguments, group=group)]

        return self.tune(name, [group for group in _GROUPS if group <= most], launches, work=0)

    def failure(self, cause: str) -> Status:
        """The kernel reports a matrix, and a number for the braces in `cause`."""
        which = "the matrix" if len(self.inputs[0].shape) == 2 else "matrix {0} of the batch"
        return Status(lambda *details: LinAlgError(f"{which} {cause}".format(*details)))


@runs("triangular_solve")
class ClTriangularSolveWorkload(_MatrixWorkload):
    def configure(self) -> Sequence[Launch]:
        (size, width), parameters = self.outputs[0].shape[-2:], self.parameters
        flags = (parameters.upper, parameters.unit, parameters.strict)
        singular = self.failure("is singular: its pivot {1} is 0")
        arguments = (size, width, _COLUMNS, *self.inputs, *self.outputs, *flags, singular)
        return self.in_groups(self.matrices * ceil_div(width, _COLUMNS), *arguments)


@runs("cholesky_factor")
class ClCholeskyWorkload(_MatrixWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,) = self.inputs
        cause = "is not positive-definite: its leading minor of order {1} is not positive"
        return self.in_groups(
            self.matrices, input.shape[-1], input, *self.outputs, self.failure(cause)
        )


@runs("lu_factors")
class ClLuWorkload(_MatrixWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,) = self.inputs
        return self.in_groups(self.matrices, input.shape[-1], input, *self.outputs)


@runs("qr_factors")
class ClQrWorkload(_MatrixWorkload):
    def configure(self) -> Sequence[Launch]:
        (input,), (q, r) = self.inputs, self.outputs
        sides = input.shape[-2:]
        packed = self.temporary(input.shape, input.dtype)
        scales = self.temporary((self.matrices, min(sides)), input.dtype)
        return self.in_groups(self.matrices, *sides, q.shape[-1], input, packed, scales, q, r)
