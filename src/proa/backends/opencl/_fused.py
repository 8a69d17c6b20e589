"""The workload of elementwise ops, views and reductions, whose kernels are generated."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _debug
from proa.backends.opencl._generated_loops import launch_of, target_of, view_of
from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._workload import ClBaseWorkload
from proa.compiler import Buffer, is_fusible, opencl
from proa.compiler.opencl import GridCall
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
            launches += self._tuned(call, handles)
        return launches

    def _tuned(self, call: GridCall, handles: dict[Buffer, ClTensorHandle]) -> Sequence[Launch]:
        key = [count.bit_length() for count in call.items]  # sizes that are near share a choice
        return self.tune(key, call.group_sizes, lambda n: [launch_of(call, handles, n)], call.work)
