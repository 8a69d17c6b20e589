"""What tensors accept only under the alias: questions about other devices, and layout hints."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

from proa._C import Tensor
from proa.nn import Module


class memory_format(enum.Enum):
    """A hint on the order of elements in memory. It changes no value, and Proa keeps its own."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


def taking_memory_format(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        hint = kwargs.pop("memory_format", None)
        if hint is not None and not isinstance(hint, memory_format):
            raise TypeError(f"{function.__name__}: {hint!r} is not a torch.memory_format")
        return function(*args, **kwargs)

    call.__module__ = "torch"  # where pickle finds it
    return call


def _taking_factor_first(
    method: Callable[..., Any], keyword: str, count: int
) -> Callable[..., Any]:
    """Also takes the older `x.add_(alpha, y)`, which has more than `count` arguments."""

    @functools.wraps(method)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if len(args) > count:
            return method(input, *args[1:], **{keyword: args[0]}, **kwargs)
        return method(input, *args, **kwargs)

    return call


def _naming_torch(method: Callable[..., Any]) -> Callable[..., Any]:
    """Programs compare `x.type()` with strings such as "torch.FloatTensor"."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return result.replace("proa.", "torch.") if isinstance(result, str) else result

    return call


def _pin_memory(tensor: Tensor) -> Tensor:
    """The tensor itself: pinning only speeds up copies to another device."""
    return tensor


STAND_INS = {
    "is_meta": property(lambda _: False),
    "is_mps": property(lambda _: False),
    "is_sparse": property(lambda _: False),
    "is_xpu": property(lambda _: False),
    "get_device": lambda tensor: -1 if tensor.is_cpu else tensor.device.index or 0,
    "is_pinned": lambda _: False,
    "pin_memory": _pin_memory,
}


def extend_tensors() -> None:
    for name, member in STAND_INS.items():
        if not hasattr(Tensor, name):
            setattr(Tensor, name, member)
    for name in ("clone", "contiguous", "to"):
        setattr(Tensor, name, taking_memory_format(getattr(Tensor, name)))
    Module.to = taking_memory_format(Module.to)  # type: ignore[method-assign]
    for name in ("add", "add_", "sub", "sub_"):
        setattr(Tensor, name, _taking_factor_first(getattr(Tensor, name), "alpha", 1))
    for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_"):
        setattr(Tensor, name, _taking_factor_first(getattr(Tensor, name), "value", 2))
    Tensor.type = _naming_torch(Tensor.type)
