"""Sorting, searching and the places of extremes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._kernels import Extent, KernelWorkload, source_for
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._workload import OneOp, runs
from proa.compiler.opencl import ceil_div
from proa.ir import contiguous_strides
from proa.rules import dtypes

_FIRST_RUN = 16
_GPU_MERGED, _CPU_MERGED = 8, 4096  # entries for each work-item of a merge
_LONGEST_LINE = 1 << 32
_RIVALS = 32  # for each work-item, where several look for one line's extreme


class Sorted(NamedTuple):
    launches: list[Launch]
    keys: ClTensorHandle
    order: ClTensorHandle  # the place in its line that each key came from


class SortingWorkload(KernelWorkload[OneOp]):
    def new_keys(self, shape: Sequence[int], dim: int) -> ClTensorHandle:
        """Room for keys, in which each line along `dim` is contiguous."""
        moved = (*shape[:dim], *shape[dim + 1 :], shape[dim])
        *others, step = cast("tuple[int, ...]", contiguous_strides(moved))
        return self.temporary(shape, dtypes.int64).view(shape, (*others[:dim], step, *others[dim:]))

    def sort(self, keys: ClTensorHandle, dim: int, kept: int) -> Sorted:
        """The least `kept` of each line come first. The results have the strides of `keys`."""
        size = keys.shape[dim]
        if size > _LONGEST_LINE:
            raise OverflowError(
                f"{self.data.title}: {size} elements are too many to sort on opencl"
            )
        count, source = keys.numel // size, source_for(dtypes.int64, "sorting")
        span = _GPU_MERGED if self.device.is_gpu else _CPU_MERGED

        def room() -> list[ClTensorHandle]:
            both = (self.temporary(keys.shape, dtype) for dtype in (dtypes.int64, dtypes.int32))
            return [handle.view(keys.shape, keys.strides) for handle in both]

        run, runs = _FIRST_RUN, room()
        launches = [
            self.launch(source, "sort_short_runs", keys.numel, count, size, run, keys, *runs)
        ]
        while run < size:
            pieces, merged = ceil_div(min(2 * run, kept, size), span), room()
            items = count * ceil_div(size, 2 * run) * pieces
            sizes = (count, size, run, kept, pieces, span)
            launches.append(self.launch(source, "merge_runs", items, *sizes, *runs, *merged))
            run, runs = 2 * run, merged
        return Sorted(launches, *runs)


@runs("ranked")
class ClRankedWorkload(SortingWorkload):
    def takes_view(self, position: int) -> bool:
        return True

    def configure(self) -> Sequence[Launch]:
        (input,), (output,), parameters = self.inputs, self.outputs, self.parameters
        source, keys = _source(input), self.new_keys(input.shape, parameters.dim)
        sorting, _, order = self.sort(keys, parameters.dim, parameters.end)
        ranks = order.view(output.shape, order.strides, parameters.start)
        return [
            self.walk(
                source, "value_keys", input.shape, (keys, input), keys, input, parameters.descending
            ),
            *sorting,
            self.walk(source, "write_ranks", output.shape, (output, ranks), output, ranks),
        ]


@runs("sorted_places")
class ClSortedPlacesWorkload(KernelWorkload[OneOp]):
    def configure(self) -> Sequence[Launch]:
        (sequence, values), (output,) = self.inputs, self.outputs
        sizes = (output.numel, values.shape[-1], sequence.shape[-1])
        arguments = (*sizes, sequence, values, self.parameters.right, output)
        return [self.launch(_source(values), "sorted_places", output.numel, *arguments)]


@runs("argmax", "argmin")
class ClArgExtremeWorkload(KernelWorkload[OneOp]):
    """Few long lines go through rounds, each of which leaves a fraction of their places."""

    def configure(self) -> Sequence[Launch]:
        (input,), largest = self.inputs, self.parameters.op_type == "argmax"
        extent = Extent.around(input.shape, self.parameters.dim)
        launches: list[Launch] = []
        lines, entries, candidates = extent.lines, extent.size, None
        while candidates is not self.outputs[0]:
            in_step = extent.inner > 1 or not self.device.is_gpu
            members = 1 if in_step and self.fills_device(lines) else ceil_div(entries, _RIVALS)
            finalists = (
                self.temporary((lines, members), dtypes.int64) if members > 1 else self.outputs[0]
            )
            sizes = (lines, extent.size, extent.inner, entries, members)
            arguments = (*sizes, input, candidates, largest, finalists)
            launches.append(
                self.launch(_source(input), "find_extremes", lines * members, *arguments)
            )
            entries, candidates = members, finalists
        return launches


def _source(input: ClTensorHandle) -> str:
    return source_for(input.dtype, "walk", "ordering")
