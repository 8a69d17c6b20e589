"""Wrappers that spread a model over devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa._C import Tensor
from proa.compat._shims._stand_in import is_available
from proa.nn import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Calls `module`. Where a device stands in for CUDA, the arguments are moved there first."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module.to("cuda") if is_available() else module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_available():
            args = tuple(map(_scattered, args))
            kwargs = {name: _scattered(value) for name, value in kwargs.items()}
        return self.module(*args, **kwargs)


def _scattered(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_scattered, item))
    if type(item) is dict:
        return {key: _scattered(value) for key, value in item.items()}
    return item.to("cuda") if isinstance(item, Tensor) else item
