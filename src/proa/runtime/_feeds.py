"""Turns what users feed into tensors, and says what is wrong with a feed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from proa import _C_ops
from proa._C import Tensor, get_default_dtype
from proa._errors import DTypeError, ShapeError
from proa._exchange import from_numpy, to_numpy
from proa.autograd._recorder import paused
from proa.ir import Shape, SymbolicSize
from proa.rules.dtypes import DType

if TYPE_CHECKING:
    from proa.runtime._handles import ITensorHandle


def as_tensor(name: str, data: object, dtype: DType | None) -> Tensor:
    """Tensors and arrays keep their dtype. Python numbers take `dtype`, if it can hold them."""
    if isinstance(data, Tensor):
        return data
    import numpy as np

    try:
        with paused():
            if isinstance(data, np.ndarray | np.generic):
                return from_numpy(np.asanyarray(data))
            if not isinstance(data, int | float | list | tuple):
                raise TypeError(f"a {type(data).__name__} is no tensor, array or nested list")
            return _converted(from_numpy(np.array(data)), dtype)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def _converted(numbers: Tensor, dtype: DType | None) -> Tensor:
    if dtype is None:
        dtype = get_default_dtype() if numbers.dtype.is_floating_point else numbers.dtype
    converted = _C_ops.cast(numbers, dtype)
    fits = dtype.is_floating_point or (to_numpy(converted) == to_numpy(numbers)).all()
    return converted if fits else numbers


def check_type(
    name: str,
    tensor: Tensor | ITensorHandle,
    shape: Shape,
    dtype: DType,
    symbols: dict[str, tuple[int, str]],
) -> None:
    """`symbols` gathers the size of each symbol, and the name of the feed that first gave it."""
    if isinstance(tensor, Tensor) and tensor._symbol is not None:
        raise RuntimeError(f"{name} is symbolic: it is part of a program and has no values")
    if isinstance(tensor, Tensor) and tensor._device:
        raise RuntimeError(f"{name} must be on the CPU, but is on {tensor.device}")
    actual: Sequence[int] = tuple(tensor.shape)
    if tensor.dtype is not dtype:
        raise DTypeError(f"{name} must be {dtype.name}, but is {tensor.dtype.name}")
    if len(actual) != len(shape):
        raise ShapeError(
            f"{name} must have {len(shape)} dimensions, {shape}, but has shape {actual}"
        )
    for dim, (size, expected) in enumerate(zip(actual, shape, strict=True)):
        if not isinstance(expected, SymbolicSize):
            if size != expected:
                raise ShapeError(f"{name} must have shape {shape}, but has shape {actual}")
        elif expected.name is not None:
            known, giver = symbols.setdefault(expected.name, (size, name))
            if size != known:
                raise ShapeError(
                    f"{name} gives {expected.name} the size {size} in dim {dim}, "
                    f"but {giver} gives it {known}"
                )


def check_shares_memory(name: str, data: object, tensor: Tensor) -> None:
    """A write-back to a copy of the feed would be lost."""
    if isinstance(data, Tensor) and data._device:
        raise ValueError(f"{name} is written to by the program, so it must be on the CPU")
    address = getattr(data, "__array_interface__", {}).get("data", (None,))[0]
    if data is not tensor and address != tensor.data_ptr() and 0 not in tensor.shape:
        raise ValueError(
            f"{name} is written to by the program, so it must be a Tensor, or a writable NumPy "
            "array whose memory a Tensor can share"
        )
