"""Gathers and scatters, and the ops that only check their input."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa.backends.opencl._generated_loops import copy
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._kernels import KernelWorkload, at_least_1d, bad_index, source_for
from proa.backends.opencl._launches import Launch, Status
from proa.backends.opencl._ordering import SortingWorkload
from proa.backends.opencl._source import bits_of, defines, maths
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div
from proa.rules import dtypes
from proa.rules.dtypes import DType, compute_dtype

_FEW_ENTRIES = 64  # going through these in turn takes less than the launches of a sort
_LEAST_CPU_SPAN = 64  # so that cores do not fight over cache lines


class _WalkingWorkload(KernelWorkload[OneOp]):
    def takes_view(self, position: int) -> bool:
        return True


@runs("gather")
class ClGatherWorkload(_WalkingWorkload):
    def configure(self) -> Sequence[Launch]:
        input, index, output = map(at_least_1d, (*self.inputs, *self.outputs))
        dim, source = self.parameters.dim, _gathers(input.dtype)
        size, views = input.shape[dim], (output, _held(input, dim), index)
        arguments = (output, input, *_index(index), size, input.strides[dim], bad_index(dim, size))
        return [self.walk(source, "gather", output.shape, views, *arguments)]


@runs("wrap_index")
class ClWrapIndexWorkload(_WalkingWorkload):
    def configure(self) -> Sequence[Launch]:
        (index,), (output,), size = self.inputs, self.outputs, self.parameters.size
        arguments = (output, *_index(index), size, bad_index(self.parameters.axis, size))
        return [self.walk(_gathers(), "wrap_index", output.shape, (output, index), *arguments)]


@runs("checked")
class ClCheckedWorkload(_WalkingWorkload):
    checks_inputs = True

    def configure(self) -> Sequence[Launch]:
        (input, condition), message = self.inputs, self.parameters.message
        status = Status(lambda *_: ValueError(message))
        check = self.walk(_gathers(), "check_all", condition.shape, (condition,), condition, status)
        return [check, *copy(input, self.outputs[0])]


@runs("scatter", "scatter_add", "scatter_fold")
class ClScatterWorkload(_WalkingWorkload, SortingWorkload):
    """Gives the bits that `cpu` does, by folding what meets in one place in the same order."""

    checks_inputs = True

    def configure(self) -> Sequence[Launch]:
        input, index, src, output = map(at_least_1d, (*self.inputs, *self.outputs))
        dim, adds = self.parameters.dim, self.parameters.op_type == "scatter_add"
        combine = "add" if adds else getattr(self.parameters, "combine", "last")
        shape = index.shape if adds else src.shape
        start = copy(input, output)
        if 0 in shape:
            return start
        dtype = bits_of(src.dtype) if combine == "last" else src.dtype
        arithmetic = combine in ("add", "mul")
        header = (
            maths(combine, dtype, name="combine")
            if arithmetic
            else defines(combine=f"keep_{combine}")
        )
        source = source_for(dtype, "walk", "scatter", header=header)
        index = index.broadcast(shape)

        # Folding in turn stores every step, which for 16-bit floats would round it.
        rounds = arithmetic and compute_dtype(dtype) is not dtype
        lines = math.prod(shape) // shape[dim]
        in_turn = not rounds and (shape[dim] <= _FEW_ENTRIES or self.fills_device(lines))
        fold = self._in_turn if in_turn else self._after_sorting
        return [*start, *fold(source, output, index, src)]

    def _in_turn(
        self, source: str, output: ClTensorHandle, index: ClTensorHandle, src: ClTensorHandle
    ) -> list[Launch]:
        dim, views = self.parameters.dim, (output, src, index)
        size, lines = output.shape[dim], (*index.shape[:dim], 1, *index.shape[dim + 1 :])
        share = ceil_div(math.prod(lines), self.device.compute_units)
        span = 1 if self.device.is_gpu else min(max(share, _LEAST_CPU_SPAN), self.span)
        sizes = (index.shape[dim], size, output.strides[dim], src.strides[dim], index.strides[dim])
        arguments = (output, src, *_index(index), *sizes, bad_index(dim, size))
        return [self.walk(source, "scatter_in_turn", lines, views, *arguments, span=span)]

    def _after_sorting(
        self, source: str, output: ClTensorHandle, index: ClTensorHandle, src: ClTensorHandle
    ) -> list[Launch]:
        dim = self.parameters.dim
        size, entries = output.shape[dim], index.shape[dim]
        # An index that is the same all along a row, as an embedding's is, is sorted only once.
        varied = [n if d == dim or index.strides[d] else 1 for d, n in enumerate(index.shape)]
        keys = self.new_keys(varied, dim)
        sorting, places, order = self.sort(keys, dim, entries)
        checking = (keys, *_index(index), size, bad_index(dim, size))
        views = (_held(output, dim), _held(src, dim), places.broadcast(index.shape))
        folding = (output, src, places, order, entries, size, output.strides[dim], src.strides[dim])
        span = 1 if self.device.is_gpu else None
        return [
            self.walk(source, "index_keys", varied, (keys, index), *checking),
            *sorting,
            self.walk(source, "scatter_sorted", index.shape, views, *folding, span=span),
        ]


def _gathers(dtype: DType = dtypes.float32) -> str:
    return source_for(bits_of(dtype), "walk", "gather")


def _index(index: ClTensorHandle) -> tuple[ClTensorHandle, bool]:
    return index, index.dtype is dtypes.int64


def _held(handle: ClTensorHandle, dim: int) -> ClTensorHandle:
    """A walk does not move it along `dim`."""
    strides = [0 if d == dim else stride for d, stride in enumerate(handle.strides)]
    return handle.view(handle.shape, strides)
