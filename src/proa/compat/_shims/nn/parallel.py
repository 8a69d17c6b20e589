"""Wrappers that spread a model over devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa.nn import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """With no GPU it just calls `module`, as PyTorch's does."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
