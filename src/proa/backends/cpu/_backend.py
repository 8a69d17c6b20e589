"""Runs each op with the kernel that eager mode uses, and so to the same bits.

A layer whose weight is a constant is the exception: it is packed, and fused with what follows it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from proa._C import Tensor
from proa.backends.cpu._chains import Chains, fuse_chains
from proa.backends.cpu._layers import LAYERS, PackableConstant, is_layer, layer_step
from proa.ir import OPS, OpDesc, Program, TensorType, Value
from proa.runtime import GroupQueueDescriptor, QueueDescriptor, QueueDescriptorWithParameters
from proa.runtime._backend import HostBackend
from proa.runtime._handles import HostTensorHandle
from proa.runtime._queue_descriptors import as_value
from proa.runtime._steps import Activation, KernelStep, Step
from proa.runtime._workloads import HostWorkload

# A product with a smaller weight may be better off inside generated row tiles.
_LARGE_WEIGHT = 128 * 128 + 1


class CpuWorkload(HostWorkload[QueueDescriptorWithParameters[Any]]):
    """Any op that has a kernel."""

    backend = "cpu"

    def _validate(self) -> None:
        self._parameters = self.data.canonical_parameters()

    def configure(self) -> Sequence[Step]:
        info = OPS[self._parameters.op_type]
        if not info.has_kernel:
            raise ValueError(f"{info.name}: has no kernel of its own; load it in a program")
        # A kernel may still have indices or conditions to check, as it has in eager mode.
        has_checks = any(h and h.numel and not h.dtype.is_floating_point for h in self.inputs)
        if not has_checks and all(0 in output.shape for output in self.outputs):
            return []
        inputs = cast("list[HostTensorHandle | None]", self.data.operands())
        if info.name in LAYERS and self._has_packable_weight(inputs):
            return [layer_step(self._parameters, inputs, self.outputs[0], Activation())]
        promoted = self.outputs[0].dtype
        if info.kind == "predicate" and info.promote:
            promoted = info.promote(*[as_value(handle) for handle in inputs if handle])
        return [KernelStep(self._parameters, promoted, inputs, self.outputs)]

    def _has_packable_weight(self, inputs: Sequence[HostTensorHandle | None]) -> bool:
        (input, weight, *_), (output,) = inputs, self.outputs
        if input is None or not isinstance(weight, PackableConstant) or not weight.is_whole:
            return False
        result = TensorType(output.shape, output.dtype)
        return is_layer(self._parameters.op_type, input.shape, weight.shape, result)


class FusedLayerWorkload(HostWorkload[GroupQueueDescriptor]):
    """A layer on a constant weight, with the bias, residual and activation that follow it."""

    backend = "cpu"

    def configure(self) -> Sequence[Step]:
        block = self.data.block
        layer = block.ops[0]
        handles: dict[Value | None, Any] = dict(zip(block.inputs, self.inputs, strict=True))
        if layer.type in LAYERS and isinstance(handles.get(layer.inputs[1]), PackableConstant):
            chain = Chains(block, block.outputs, block.ops).take(layer)
            if chain.ops == block.ops:
                operands = [handles.get(v) for v in (*layer.inputs[:2], chain.bias, chain.residual)]
                return [layer_step(layer.descriptor, operands, self.outputs[0], chain.activation)]
        raise TypeError(f"{self.data.title}: cpu runs no groups other than those that it made")


class CpuBackend(HostBackend):
    name = "cpu"

    def why_not(self, op: OpDesc) -> str | None:
        info = OPS.get(op.type)
        return None if info and (info.has_kernel or info.strides) else "it has no kernel"

    def wants_whole(self, op: OpDesc) -> bool:
        return OPS[op.type].has_kernel

    def claim(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        # An op costs less in a layer's store than in any loop of its own.
        layers = [
            op
            for op in self._layers(program, assignment)
            if LAYERS[op.type].is_convolution or math.prod(op.operands[1].shape) >= _LARGE_WEIGHT
        ]
        return fuse_chains(program, layers, assignment, (self.name, "jit"))

    def group(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        return fuse_chains(program, self._layers(program, assignment), assignment, (self.name,))

    def _layers(self, program: Program, assignment: Mapping[OpDesc, str]) -> list[OpDesc]:
        return [
            op
            for op in program.ops
            if op.type in LAYERS
            and assignment[op] == self.name
            and op.inputs[1] in program.constants
            and is_layer(op.type, op.operands[0].shape, op.operands[1].shape, op.outputs[0].type)
        ]

    def create_constant(self, tensor: Tensor) -> PackableConstant:
        return PackableConstant.adopt(tensor)

    def create_workload(self, data: QueueDescriptor) -> CpuWorkload | FusedLayerWorkload:
        if isinstance(data, GroupQueueDescriptor):
            return FusedLayerWorkload(data)
        if not isinstance(data, QueueDescriptorWithParameters):
            raise TypeError(f"cpu takes an op or a group of ops, but no {type(data).__name__}")
        return CpuWorkload(data)
