"""The workload of elementwise ops, views and reductions, whose kernels are generated."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from proa import _debug
from proa.backends.opencl._generated_loops import launch_of, target_of, view_of
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._workload import ClBaseWorkload
from proa.compiler import is_fusible, opencl
from proa.runtime import GroupQueueDescriptor


class ClFusedWorkload(ClBaseWorkload[GroupQueueDescriptor]):
    """A block of ops, in as few loops as the compiler finds."""

    def takes_view(self, position: int) -> bool:
        return True

    def _refusal_by_hand(self) -> str | None:
        for op in self.data.block.ops:
            if reason := self._owner.why_not(op):
                return reason
            if not is_fusible(op):
                return f"{op.type} is no elementwise op, view or reduction"
        return None

    def configure(self) -> Sequence[Launch]:
        block, views = self.data.block, list(map(view_of, self.inputs))
        with _debug.timed(f"scheduled {len(block.ops)} ops for opencl"):
            calls, outputs = opencl.schedule_block(block, views, target_of(self.device))
        handles = dict(zip([view.buffer for view in views], self.inputs, strict=True))
        handles.update(zip(outputs, self.outputs, strict=True))
        launches: list[Launch] = []
        for call in calls:
            for buffer in call.buffers:
                if buffer not in handles:
                    handles[buffer] = self.temporary((buffer.size,), buffer.dtype)
            sizes = [count.bit_length() for count in call.items]  # near ones share a choice
            make = functools.partial(launch_of, call, handles)
            launches += self.tune(sizes, call.group_sizes, lambda n: [make(n)], call.work)  # noqa: B023
        return launches
