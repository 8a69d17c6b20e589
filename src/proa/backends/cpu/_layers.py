"""Convolutions and products on constant weights, which are packed once for all of their runs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from proa._C import Tensor
from proa._cached import cached_property
from proa.ir import BaseDescriptor, TensorType
from proa.rules import dtypes
from proa.runtime._handles import ConstTensorHandle, HostTensorHandle
from proa.runtime._steps import Activation, LayerStep


class Kind(NamedTuple):
    is_convolution: bool
    transposed: bool


LAYERS = {
    "matmul": Kind(False, False),
    "linear": Kind(False, True),
    "conv2d": Kind(True, False),
    "conv3d": Kind(True, False),
    "conv_transpose2d": Kind(True, True),
    "conv_transpose3d": Kind(True, True),
}

_FEWEST_COLUMNS = 8  # a narrower product fills too little of a panel


class PackableConstant(ConstTensorHandle):
    """A constant that keeps its packed forms for as long as its network lives."""

    @cached_property
    def packings(self) -> dict[Hashable, dict[object, Tensor]]:
        return {}

    @property
    def is_whole(self) -> bool:
        """False for a view, of which each plan makes its own."""
        memory = self.buffer.memory
        return memory is not None and memory.shape == self.shape and self.is_contiguous


def is_layer(
    op_type: str, input: Sequence[object], weight: Sequence[object], result: TensorType
) -> bool:
    """Whether an op with operands of these shapes could run on a packed weight."""
    if op_type not in LAYERS or result.dtype not in (dtypes.float32, dtypes.float64):
        return False
    if 0 in (*input, *weight, *result.shape):
        return False
    return LAYERS[op_type].is_convolution or (
        len(weight) == 2 and cast(int, result.shape[-1]) >= _FEWEST_COLUMNS
    )


def layer_step(
    parameters: BaseDescriptor,
    operands: Sequence[HostTensorHandle | None],
    output: HostTensorHandle,
    activation: Activation,
) -> LayerStep:
    """`operands` are the input and a packable weight, and then maybe a bias and a residual."""
    input, weight, bias, residual = (*operands, None, None)[:4]
    assert input is not None and isinstance(weight, PackableConstant)
    assert weight.buffer.memory is not None
    kind = LAYERS[parameters.op_type]
    return LayerStep(
        (input, weight, bias, residual, output),
        parameters.values() if kind.is_convolution else None,
        kind.transposed,
        weight.buffer.memory.data_ptr(),
        weight.packings.setdefault((kind, getattr(parameters, "groups", 1)), {}),
        activation,
    )
