"""What the names in a graph stand for while it is run or recorded."""

from __future__ import annotations

from typing import Any, TypeAlias, cast

import numpy as np
import onnx_ir
from numpy.typing import NDArray

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.sizes import wrapped
from proa._exchange import import_array, to_numpy
from proa._placement import beside_the_rest
from proa.autograd._recorder import paused
from proa.ir import Size
from proa.onnx._errors import ModelError, UnsupportedError
from proa.rules import dtypes
from proa.rules.dtypes import DType

Array: TypeAlias = NDArray[Any]
# A list is a sequence, and None an optional without an element.
Item: TypeAlias = "Tensor | Known | list[Item] | None"

DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


def element_type(code: int) -> onnx_ir.DataType:
    try:
        return onnx_ir.DataType(code)
    except ValueError:
        raise ModelError(f"{code} is no ONNX element type") from None


def dtype_of(code: int) -> DType:
    """Proa's dtype for an ONNX element type."""
    if element_type(code) is onnx_ir.DataType.UNDEFINED:
        raise ModelError("an element type is undefined")
    return _dtype_named(element_type(code).numpy().name)


def _dtype_named(name: str) -> DType:
    if name not in DTYPES:
        raise UnsupportedError(
            f"tensors of {'string' if name == 'object' else name} are not supported"
        )
    return DTYPES[name]


def code_of(dtype: DType) -> onnx_ir.DataType:
    return onnx_ir.DataType.from_numpy(np.dtype(dtype.name))


def array_of(tensor: Tensor) -> Array:
    """A copy of a real tensor's elements."""
    with paused():
        if tensor.dtype is dtypes.bfloat16:
            return array_of(ops.cast(tensor, dtypes.float32)).astype("bfloat16")
        return to_numpy(tensor, force=True).copy()


def as_int(size: Size) -> int:
    """A size as ops take it. Like those in `Tensor.shape`, a symbolic one passes for an int."""
    return cast(int, wrapped(size))


class Known:
    """A tensor whose elements are known at import. It leaves no op unless one reads it.

    Where some elements are symbolic sizes, `array` holds Python objects.
    """

    __slots__ = ("_real", "_sizes_dtype", "array", "is_symbolic")

    def __init__(self, array: Any, real: Tensor | None = None, dtype: DType = dtypes.int64) -> None:
        """`real` is a tensor on the same memory, and `dtype` that of an array of objects."""
        self.array: Array = np.asarray(array)
        self.is_symbolic = self.array.dtype == object
        if self.is_symbolic and all(isinstance(x, int) for x in self.array.flat):
            self.array, self.is_symbolic = self.array.astype(dtype.name), False
        self._real, self._sizes_dtype = real, dtype

    def __reduce__(self) -> tuple[type[Known], tuple[object, ...]]:
        return Known, (self.array, None, self._sizes_dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> DType:
        return self._sizes_dtype if self.is_symbolic else _dtype_named(self.array.dtype.name)

    def real(self) -> Tensor:
        """The one tensor that holds the elements, outside any program."""
        if self._real is None:
            with paused():
                if self.dtype is dtypes.bfloat16:
                    self._real = ops.cast(Known(self.array.astype("float32")).real(), self.dtype)
                else:
                    self._real = import_array(
                        np.require(self.array, None, ("C", "W")), shared=False
                    )
        return self._real

    def tensor(self) -> Tensor:
        """An operand for ops, recorded or not."""
        if self.is_symbolic:
            parts = [ops.full((1,), as_int(x), dtypes.int64) for x in self.array.flat]
            return ops.reshape(ops.cat(parts, 0), self.shape).to(self.dtype)
        recorder = _C.recorder_for(None)
        if recorder is None:
            return beside_the_rest(self.real())
        if self.array.size == 1:
            dtype = self.dtype
            number = self.array.item()
            return ops.full(self.shape, float(number) if dtype.is_floating_point else number, dtype)
        return recorder.import_data(self.real(), False)


def type_name(item: Tensor | Known) -> str:
    """Also of a constant of a type that Proa lacks."""
    if isinstance(item, Known) and not item.is_symbolic:
        return str(item.array.dtype.name)
    return item.dtype.name


def as_tensor(item: Item) -> Tensor:
    if isinstance(item, Known):
        return item.tensor()
    if not isinstance(item, Tensor):
        raise TypeError(f"expected a tensor, but got {'nothing' if item is None else 'a sequence'}")
    return item


def constant(array: Any) -> Tensor:
    """A table that a converter has worked out with NumPy, as an operand."""
    return Known(array).tensor()
