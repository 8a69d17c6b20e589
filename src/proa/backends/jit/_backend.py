"""Hands blocks of ops to the compiler, and its calls to the runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from proa import _C, _debug, compiler
from proa.compiler import Buffer, Call, TiledCall, View, llvm
from proa.ir import OPS, OpDesc, Program
from proa.runtime import GroupQueueDescriptor, QueueDescriptor, QueueDescriptorWithParameters
from proa.runtime._backend import HostBackend
from proa.runtime._handles import HostTensorHandle
from proa.runtime._queue_descriptors import as_group
from proa.runtime._steps import TASK_INDEX, Launch, Step
from proa.runtime._workloads import HostWorkload


class JitWorkload(HostWorkload[GroupQueueDescriptor]):
    """A block of ops, as launches of generated code."""

    backend = "jit"

    def configure(self) -> Sequence[Step]:
        inputs = cast("Sequence[HostTensorHandle]", self.inputs)
        views = [View(Buffer(h.numel, h.dtype), h.shape, h.strides) for h in inputs]
        with _debug.timed(f"made a jit workload of {len(self.data.block.ops)} ops"):
            target, threads = llvm.host_target(), _C.get_num_threads()
            self._calls, outputs = compiler.schedule_block(self.data.block, views, target, threads)
            handles = dict(zip([view.buffer for view in views], inputs, strict=True))
            handles.update(zip(outputs, self.outputs, strict=True))
            linked = zip(self._calls, llvm.link(self._calls), strict=True)
            return [_launch(call, code, handles) for call, code in linked]


def _launch(
    call: Call | TiledCall, linked: llvm.Linked, handles: dict[Buffer, HostTensorHandle]
) -> Launch:
    operands = []
    for buffer, shape, strides, offset in linked.pointers:
        if buffer not in handles:
            handles[buffer] = HostTensorHandle((buffer.size,), buffer.dtype)
        operands.append(handles[buffer].view(shape, strides, offset))
    return Launch(
        linked.address,
        operands,
        [TASK_INDEX if i == linked.task_argument else x for i, x in enumerate(linked.arguments)],
        call.rows,
        call.tasks,
        linked.row_multiple,
        linked.scratch_bytes,
        call.fallible if isinstance(call, Call) else (),
        call.may_coincide if isinstance(call, Call) else (),
        linked.owner,
    )


class JitBackend(HostBackend):
    name = "jit"

    def why_not(self, op: OpDesc) -> str | None:
        if compiler.is_fusible(op):
            return compiler.why_not_generated(op)
        if op.type in compiler.PRODUCTS:
            return "a product is generated only inside row tiles, and only where they pay"
        if op.type in OPS and not OPS[op.type].is_primitive:
            return "its library kernel is faster than its parts"
        return "it is no elementwise op, view or reduction"

    def wants_whole(self, op: OpDesc) -> bool:
        # As parts, an activation and its derivatives share their costly terms.
        return OPS[op.type].has_kernel and not compiler.is_fusible(op)

    def group(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        own = {op: 0 for op in program.ops if assignment[op] == self.name}
        if not own:
            return program.ops
        library = [op for op in program.ops if assignment[op] == "cpu"]
        return compiler.partition(program, own | compiler.claim_for_tiles(program, own, library))

    def create_workload(self, data: QueueDescriptor) -> JitWorkload:
        if isinstance(data, QueueDescriptorWithParameters):
            data = as_group(data)
            if reason := self.why_not(data.block.ops[0]):
                raise NotImplementedError(f"{data.title} is not on jit: {reason}")
        if not isinstance(data, GroupQueueDescriptor):
            raise TypeError(f"jit takes an op or a group of ops, but no {type(data).__name__}")
        return JitWorkload(data)
