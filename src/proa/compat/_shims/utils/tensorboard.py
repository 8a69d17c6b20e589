"""Logs for TensorBoard, written by tensorboardX."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import optree

from proa._C import Tensor

__all__ = ["SummaryWriter"]

try:
    _Writer = importlib.import_module("tensorboardX").SummaryWriter
except ImportError as error:
    raise ModuleNotFoundError(
        "torch.utils.tensorboard needs tensorboardX while `torch` is Proa "
        "(pip install tensorboardX)"
    ) from error


def _as_array(value: object) -> object:
    return value.detach().numpy() if isinstance(value, Tensor) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """tensorboardX knows a tensor by the name of its class, so it is given arrays."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        given: Any = (args, kwargs)
        converted: Any = optree.tree_map(_as_array, given)
        return method(*converted[0], **converted[1])

    return call


SummaryWriter = type(
    "SummaryWriter",
    (_Writer,),
    {n: _taking_tensors(getattr(_Writer, n)) for n in dir(_Writer) if n.startswith("add_")},
)
