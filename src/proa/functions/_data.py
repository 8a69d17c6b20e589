"""Tensors from the user's data: numbers, nested sequences, arrays and other tensors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa._exchange import from_numpy, import_array
from proa._placement import devices, moved
from proa._size import OpenSize
from proa.functions._arguments import as_scalar, cast_to, dtype_or, is_array, surely_differ
from proa.functions._calls import library_function
from proa.functions._devices import Device, number_of
from proa.functions._dtypes import iinfo, promote_types
from proa.rules import dtypes
from proa.rules.dtypes import DType

__all__ = ["as_tensor", "is_tensor", "tensor"]

_MAX_DEPTH = 64


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


@library_function
def tensor(
    data: Any, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`, without history.

    Python floats give the default dtype, and arrays keep theirs. A tensor inside a list counts as
    one number; `stack` joins larger ones.
    """
    return placed(_copied(data, dtype), device, requires_grad)


@library_function
def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where no conversion is needed."""
    if is_array(data):
        data = from_numpy(data)
    result = cast_to(data, dtype) if isinstance(data, Tensor) else _copied(data, dtype)
    return placed(result, device, False)


def placed(result: Tensor, device: Device, requires_grad: bool) -> Tensor:
    """Applies the options that every function that makes a tensor takes."""
    if devices or device is not None:
        result = moved(result, number_of(device))
    if requires_grad:
        result.requires_grad = requires_grad
    return result


def number_dtype(kind: type) -> DType | None:
    """The dtype that numbers of this type give; None if they are not plain numbers."""
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(kind, numpy.number | numpy.bool_):
        name = numpy.dtype(kind).name
        if all(name != dtype.name for dtype in dtypes.ALL):
            raise DTypeError(f"NumPy's {name} is not supported")
        return dtypes.by_name(name)
    if issubclass(kind, float):
        return _C.get_default_dtype()
    if issubclass(kind, int):
        return dtypes.bool_ if kind is bool else dtypes.int64
    return None


def _copied(data: Any, dtype: DType | None) -> Tensor:
    if isinstance(data, Tensor) or is_array(data):
        source = ops.detach(data) if isinstance(data, Tensor) else from_numpy(data)
        return ops.cast(source, dtype_or(dtype, source.dtype))
    if not _is_sequence(type(data)):
        return _from_number(data, dtype)
    shape, leaves = _flattened(data)
    found = {number_dtype(kind) for kind in set(map(type, leaves))}
    if None in found:
        return _from_parts(leaves, shape, dtype)
    inferred = functools.reduce(promote_types, filter(None, found or [_C.get_default_dtype()]))
    return _from_numbers(leaves, shape, dtype_or(dtype, inferred))


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes)


def _from_number(number: Any, dtype: DType | None) -> Tensor:
    own = number_dtype(type(number))
    if own is None and not isinstance(number, OpenSize):
        raise TypeError(f"the data must be real numbers, not {type(number).__name__}")
    dtype = dtype_or(dtype, own or dtypes.int64)
    if own and dtype.is_floating_point:
        return ops.cast(float(number), dtype)  # too large a number becomes infinite
    return as_scalar(number, dtype)


def _flattened(data: Sequence[Any]) -> tuple[list[int], list[Any]]:
    """The shape of nested sequences, and their items in order."""
    shape: list[int] = []
    first: Any = data
    while _is_sequence(type(first)):
        if len(shape) == _MAX_DEPTH:
            raise ValueError(f"the data is nested more than {_MAX_DEPTH} deep")
        shape.append(len(first))
        first = first[0] if len(first) else None
    items: list[Any] = [data]
    for dim, size in enumerate(shape):
        for item in items:
            if not hasattr(item, "__len__") or len(item) != size:
                raise ShapeError(
                    f"the data is ragged: not every item at dim {dim} has length {size}"
                )
        items = list(chain.from_iterable(items))
    return shape, items


def _from_numbers(leaves: list[Any], shape: list[int], dtype: DType) -> Tensor:
    import numpy as np

    if dtype.is_floating_point or dtype is dtypes.bool_:
        array = np.array(leaves, dtype=np.float64)
    else:
        limits = iinfo(dtype)
        for number in (min(leaves), max(leaves)) if leaves else ():
            if not limits.min - 1 < np.asarray(number).item() < limits.max + 1:
                raise ValueError(f"{dtype.name} cannot hold {number}")
        array = np.array(leaves, dtype=np.int64)
    if dtype is not dtypes.bfloat16:
        with np.errstate(over="ignore"):
            array = array.astype(dtype.name, copy=False)
    return cast_to(import_array(array.reshape(shape), shared=False), dtype)


def _from_parts(leaves: list[Any], shape: list[int], dtype: DType | None) -> Tensor:
    """Joins items that are not all plain numbers."""
    if dtype is None:
        dtype = functools.reduce(promote_types, {_part(leaf, None).dtype for leaf in leaves})
    parts = [_part(leaf, dtype) for leaf in leaves]
    inner = tuple(parts[0].shape)
    for part in parts:
        if surely_differ(part.shape, inner):
            raise ShapeError(f"the data is ragged: it has shapes {inner} and {tuple(part.shape)}")
    joined = ops.cat([ops.unsqueeze(part, 0) for part in parts])
    return ops.detach(ops.reshape(joined, (*shape, *inner)))


def _part(leaf: Any, dtype: DType | None) -> Tensor:
    if not isinstance(leaf, Tensor):
        return placed(_copied(leaf, dtype), None, False)
    if surely_differ(leaf.shape, (1,) * leaf.ndim):
        raise ShapeError(
            f"a tensor in a list must be one number, but has shape {tuple(leaf.shape)}; use stack"
        )
    return placed(cast_to(ops.reshape(ops.detach(leaf), ()), dtype), None, False)
