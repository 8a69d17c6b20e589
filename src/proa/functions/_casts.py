"""Conversions between dtypes, and the constructors that are named after them."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, ClassVar, overload

from proa import _C_ops as ops
from proa._C import Tensor
from proa._placement import HOST, moved, on_device
from proa._size import Size
from proa.functions._arguments import cast_to
from proa.functions._calls import library_function
from proa.functions._creation import uninitialised
from proa.functions._data import as_tensor
from proa.functions._devices import Device, number_of
from proa.rules import dtypes
from proa.rules.dtypes import DType

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "is_floating_point",
]


def construct(arguments: tuple[Any, ...], dtype: DType, device: Device) -> Tensor:
    """What `Tensor(3, 4)`, given sizes, and `Tensor([0])`, given data, make."""
    with on_device(number_of(device)):
        return _constructed(arguments, dtype)


def _constructed(arguments: tuple[Any, ...], dtype: DType) -> Tensor:
    if len(arguments) == 1:
        (data,) = arguments
        if isinstance(data, Size):
            return uninitialised(data, dtype)
        if isinstance(data, Tensor):
            return ops.reshape(cast_to(data, dtype), data.shape)
        if hasattr(data, "__len__"):
            return as_tensor(data, dtype)
    return uninitialised(arguments or (0,), dtype)


@library_function
def new(input: Tensor, *arguments: Any, device: Device = None) -> Tensor:
    """As `Tensor(3, 4)` or `Tensor([0])`, with this tensor's dtype."""
    return construct(arguments, input.dtype, device)


class TensorType(builtins.type):
    """The kind of `FloatTensor`: it makes plain tensors of one dtype, and recognises them."""

    by_name: ClassVar[dict[str, TensorType]] = {}
    dtype: DType
    _device: str | None = None  # only the alias's `cuda.FloatTensor` and its like name one

    def __call__(cls, *arguments: Any, device: Device = None) -> Tensor:
        return construct(arguments, cls.dtype, cls._device if device is None else device)

    def __instancecheck__(cls, instance: object) -> bool:
        if not isinstance(instance, Tensor) or instance.dtype is not cls.dtype:
            return False
        return cls._device is None or instance.is_cuda


def _tensor_type(name: str, dtype: DType) -> TensorType:
    TensorType.by_name[name] = TensorType(name, (), {"dtype": dtype, "__module__": "proa"})
    return TensorType.by_name[name]


BoolTensor = _tensor_type("BoolTensor", dtypes.bool_)
ByteTensor = _tensor_type("ByteTensor", dtypes.uint8)
CharTensor = _tensor_type("CharTensor", dtypes.int8)
ShortTensor = _tensor_type("ShortTensor", dtypes.int16)
IntTensor = _tensor_type("IntTensor", dtypes.int32)
LongTensor = _tensor_type("LongTensor", dtypes.int64)
HalfTensor = _tensor_type("HalfTensor", dtypes.float16)
BFloat16Tensor = _tensor_type("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = _tensor_type("FloatTensor", dtypes.float32)
DoubleTensor = _tensor_type("DoubleTensor", dtypes.float64)


@library_function
def to(
    input: Tensor,
    *targets: Tensor | DType | Device | bool,
    device: Device = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """The tensor on a device, in a dtype, or like another tensor; itself, if it is so already."""
    number, dtype, copies = destination(targets, device, dtype)
    return converted_to(input, number, dtype, copy or copies)


def destination(
    targets: tuple[Any, ...], device: Device, dtype: DType | None
) -> tuple[int | None, DType | None, bool]:
    """The device's number, the dtype and the `copy` that the arguments of `to` give."""
    number = None if device is None else number_of(device)
    flags = []  # non_blocking, then copy
    for target in targets:
        if isinstance(target, bool):
            flags.append(target)
        elif not isinstance(target, Tensor | DType):
            number = number if target is None else number_of(target)
        elif dtype is not None:
            raise TypeError("the dtype is given twice")
        elif isinstance(target, DType):
            dtype = target
        else:
            number, dtype = target._device, target.dtype
    return number, dtype, any(flags[1:])


def converted_to(
    input: Tensor, device: int | None, dtype: DType | None, copy: bool = False
) -> Tensor:
    if device is None or device == input._device:
        return ops.cast(input, dtype or input.dtype) if copy else cast_to(input, dtype)
    # The host casts, since it has every dtype and needs no program for that.
    return moved(cast_to(moved(input, HOST), dtype), device)


@overload
def type(input: Tensor, dtype: None = None) -> str: ...
@overload
def type(input: Tensor, dtype: DType | TensorType | str, non_blocking: bool = False) -> Tensor: ...
@library_function
def type(
    input: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Tensor | str:
    """The tensor as a dtype, a type such as `FloatTensor`, or its name; with none, that name."""
    if dtype is None:
        return next(
            f"proa.{n}" for n, kind in TensorType.by_name.items() if isinstance(input, kind)
        )
    if isinstance(dtype, str):
        package, _, name = dtype.partition(".")
        if package not in ("proa", "torch") or name not in TensorType.by_name:
            raise ValueError(f"there is no tensor type {dtype!r}")
        dtype = TensorType.by_name[name]
    if isinstance(dtype, TensorType):
        return to(input, device=dtype._device, dtype=dtype.dtype)
    return cast_to(input, dtype)


@library_function
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype of `other`, and on its device."""
    return converted_to(input, other._device, other.dtype)


def caster(dtype: DType) -> Callable[[Tensor], Tensor]:
    def cast(input: Tensor) -> Tensor:
        return input if input.dtype is dtype else ops.cast(input, dtype)

    cast.__doc__ = f"The tensor as {dtype.name}; itself, if it is so already."
    return cast


def cpu(input: Tensor) -> Tensor:
    """The tensor on the CPU."""
    return moved(input, HOST)


@library_function
def cuda(input: Tensor, device: Device | int = None, non_blocking: bool = False) -> Tensor:
    """`to("cuda")`, or to the device that is given."""
    return converted_to(input, number_of("cuda" if device is None else device), None)


@library_function
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.dtype.is_floating_point


def element_size(input: Tensor) -> int:
    """The bytes that one element takes."""
    return input.dtype.itemsize
