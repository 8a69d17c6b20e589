"""The inputs that a model declares."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir

from proa import ir
from proa.onnx._errors import ModelError, UnsupportedError, quoted
from proa.onnx._limits import check_shape
from proa.onnx._values import dtype_of
from proa.rules.dtypes import DType


class Input(NamedTuple):
    name: str
    shape: ir.Shape | None  # None where even the number of dimensions is open
    dtype: DType
    has_default: bool
    position: int

    def shape_for(self, ndim: int) -> ir.Shape:
        if self.shape is not None:
            return self.shape
        return tuple(_unnamed(self.position, axis) for axis in range(ndim))


def inputs_of(graph: onnx_ir.Graph) -> list[Input]:
    """Refuses inputs and outputs that are no tensors of Proa's dtypes."""
    for value in graph.outputs:
        if value.type is not None and value.dtype:
            _dtype(value, "output")
    if len({value.name for value in graph.inputs}) < len(graph.inputs):
        raise ModelError("two of the model's inputs have one name")
    labels: dict[str, ir.Size] = {}
    found = []
    for position, value in enumerate(graph.inputs):
        shape = None
        if value.shape is not None:
            shape = tuple(_size(x, position, axis, labels) for axis, x in enumerate(value.shape))
            check_shape(f"input {quoted(value.name)}", shape)
        dtype = _dtype(value, "input")
        found.append(Input(value.name or "", shape, dtype, value.is_initializer(), position))
    return found


def _dtype(value: onnx_ir.Value, role: str) -> DType:
    what = f"{role} {quoted(value.name)}"
    if value.type is None or not value.dtype:
        raise ModelError(f"{what} has no type")
    if not isinstance(value.type, onnx_ir.TensorType):
        raise UnsupportedError(f"{what} is no plain tensor, which is not supported")
    try:
        return dtype_of(value.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"{what}: {error}") from None


def _size(
    size: int | onnx_ir.SymbolicDim, position: int, axis: int, labels: dict[str, ir.Size]
) -> ir.Size:
    if isinstance(size, int):
        return size if size >= 0 else _unnamed(position, axis)
    label = size.value
    if not label or label in ("?", "-1", "None"):
        return _unnamed(position, axis)
    is_plain = label.isascii() and label.isidentifier()
    return labels.setdefault(label, ir.symbol(label) if is_plain else _unnamed(position, axis))


def _unnamed(position: int, axis: int) -> ir.Size:
    return ir.symbol(f"input_{position}.{axis}")
