"""Keeps inputs that share memory in step when one of them is written."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from proa._C import Tensor
from proa._capture.source import CaptureError
from proa._capture.tensors import External
from proa._exchange import from_numpy
from proa.ir import Value, ops

if TYPE_CHECKING:
    from numpy.typing import NDArray


def propagate(source: External, target: External, constant: Callable[[Tensor], Value]) -> None:
    """Makes `target` see what has been written to `source`, wherever they share an element."""
    (start, end), (other_start, other_end) = source.span, target.span
    if max(start, other_start) >= min(end, other_end):
        return
    import numpy as np

    dtype = source.tensor.dtype
    if dtype is not target.tensor.dtype or (start - other_start) % dtype.itemsize:
        raise CaptureError.at("two tensors read the same memory as different elements")
    written, wanted = _addresses(source.tensor), _addresses(target.tensor)
    order = np.argsort(written)
    index = order[np.searchsorted(written, wanted, sorter=order).clip(max=len(order) - 1)]
    shared = written[index] == wanted
    if not shared.any():
        return
    if source.written_with_history:
        raise CaptureError.at(
            "a value that requires grad is written to memory that two of the function's inputs"
            " share; pass their base alone, and take the views inside"
        )
    old = target.root.read()
    flat = ops.reshape(ops.detach(source.root.read()), (-1,))
    new = ops.reshape(ops.gather(flat, 0, constant(from_numpy(index))), old.shape)
    mask = constant(from_numpy(shared.reshape(target.tensor.shape)))
    target.root.overlay(ops.where(mask, new, old))


def span_of(tensor: Tensor) -> tuple[int, int]:
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor._strides, strict=True))
    count = 0 if 0 in tensor.shape else last + 1
    return tensor.data_ptr(), tensor.data_ptr() + count * tensor.dtype.itemsize


def _addresses(tensor: Tensor) -> NDArray[Any]:
    import numpy as np

    offsets = np.zeros((), np.int64)
    for size, stride in zip(tensor.shape, tensor._strides, strict=True):
        offsets = offsets[..., None] + np.arange(size) * stride
    return offsets.reshape(-1) * tensor.dtype.itemsize + tensor.data_ptr()
