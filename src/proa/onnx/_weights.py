"""Reads a model's tensors: inline, sparse, or from a file, straight into a Tensor's memory."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
from onnx_ir import serde

from proa import _C
from proa._exchange import to_numpy
from proa.autograd._recorder import paused
from proa.onnx._errors import ModelError, UnsupportedError, quoted
from proa.onnx._limits import check_shape
from proa.onnx._values import Known, dtype_of, element_type
from proa.onnx._wire import Span


def read_tensor(
    proto: onnx.TensorProto, path: Path | None = None, span: Span | None = None
) -> Known:
    """`path` is the model's file, and `span` where the tensor's bytes lie in it."""
    what = f"tensor {quoted(proto.name)}"
    check_shape(what, proto.dims)
    if element_type(proto.data_type) is onnx_ir.DataType.STRING:
        raise UnsupportedError(f"{what}: tensors of string are not supported")
    try:
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return _from_file(proto, *_external_place(proto, path))
        if path and span:
            return _from_file(proto, path, span)
        return Known(serde.TensorProtoTensor(proto).numpy())
    except (ValueError, TypeError, AssertionError, OSError) as error:
        raise ModelError(f"{what} cannot be read: {error}") from None


def _byte_count(proto: onnx.TensorProto) -> int:
    return (math.prod(proto.dims) * element_type(proto.data_type).bitwidth + 7) // 8


def _external_place(proto: onnx.TensorProto, model: Path | None) -> tuple[Path, Span]:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    if model is None:
        raise ValueError("its data is in another file, so load the model by its path")
    path = Path(os.path.realpath(model.parent / location))
    # A download cache links both the model and its data into one folder of blobs.
    is_beside = path.parent == model.resolve().parent and ".." not in Path(location).parts
    is_inside = path.is_relative_to(model.parent.resolve()) or is_beside
    if os.path.isabs(location) or not is_inside:
        raise ValueError(f"its data file {quoted(location)} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"its data file {quoted(location)} is not in the model's folder")
    start = int(entries.get("offset", 0))
    end = start + int(entries.get("length", _byte_count(proto)))
    if not 0 <= start <= end <= path.stat().st_size:
        raise ValueError(f"bytes {start} to {end} are not within its data file {quoted(location)}")
    return path, Span(start, end)


def _from_file(proto: onnx.TensorProto, path: Path, span: Span) -> Known:
    count, shape = span.end - span.start, tuple(proto.dims)
    if count != _byte_count(proto):
        raise ValueError(f"its shape {shape} takes {_byte_count(proto)} bytes, but it has {count}")
    with open(path, "rb") as file, paused():
        file.seek(span.start)
        try:
            tensor = _C.empty(shape, dtype_of(proto.data_type))
            array = to_numpy(tensor)
        except (UnsupportedError, TypeError):  # NumPy or Proa lacks the dtype
            inline = onnx.TensorProto(dims=shape, data_type=proto.data_type)
            inline.raw_data = file.read(count)
            return Known(serde.TensorProtoTensor(inline).numpy())
        if file.readinto(array.reshape(-1).view(np.uint8).data) != count:
            raise ValueError("its file ends too early")
    return Known(array, tensor)


def read_sparse(proto: onnx.SparseTensorProto, path: Path | None) -> Known:
    what = f"sparse tensor {quoted(proto.values.name)}"
    check_shape(what, proto.dims)
    values, indices = (read_tensor(x, path).array for x in (proto.values, proto.indices))
    dense = np.zeros(tuple(proto.dims), values.dtype)
    try:
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        if indices.shape != values.shape or (indices < 0).any():
            raise IndexError
        dense.reshape(-1)[indices] = values
    except (ValueError, IndexError, TypeError):
        raise ModelError(f"{what} has indices that do not fit its shape {dense.shape}") from None
    return Known(dense)
