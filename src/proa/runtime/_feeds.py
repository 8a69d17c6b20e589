"""Turns what users feed into tensors, and says what is wrong with a feed."""

from __future__ import annotations

from collections.abc import Sequence

from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.ir import Shape, SymbolicSize
from proa.rules.dtypes import DType


def as_tensor(name: str, data: object, dtype: DType | None) -> Tensor:
    """Tensors and arrays keep their dtype. Python numbers take `dtype`, if it can hold them."""
    if isinstance(data, Tensor):
        return data
    import numpy as np

    import proa

    try:
        if isinstance(data, np.ndarray | np.generic):
            return proa.from_numpy(np.asarray(data))
        if not isinstance(data, bool | int | float | list | tuple):
            raise TypeError(f"a {type(data).__name__} is no tensor, array or nested list")
        return proa.tensor(data, dtype=dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(f"{name}: {error}") from None


def check_type(
    name: str, tensor: Tensor, shape: Shape, dtype: DType, symbols: dict[str, tuple[int, str]]
) -> None:
    """`symbols` gathers the size of each symbol, and the name of the feed that first gave it."""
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
