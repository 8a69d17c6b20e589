"""What PyTorch programs expect and Proa's own namespace does without, laid out as in `torch`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import proa
from proa.compat._shims._lists import FOR_EACH
from proa.compat._shims._older import qr, svd
from proa.compat._shims.amp import GradScaler, autocast, is_autocast_enabled
from proa.compat._shims.version import __version__
from proa.compat._tensors import memory_format, taking_memory_format
from proa.nn.functional import cosine_similarity, pairwise_distance, relu_

__all__ = [
    "GradScaler",
    "_assert",
    "autocast",
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "cosine_similarity",
    "is_autocast_enabled",
    "memory_format",
    "newaxis",
    "pairwise_distance",
    "preserve_format",
    "qr",
    "relu_",
    "set_default_tensor_type",
    "set_float32_matmul_precision",
    "set_num_interop_threads",
    "svd",
    "use_deterministic_algorithms",
]

channels_last = memory_format.channels_last
channels_last_3d = memory_format.channels_last_3d
contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
newaxis = None


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def set_num_interop_threads(count: int) -> None:
    """Ops run one after another, each on all threads."""


def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype`, given a type such as `DoubleTensor` or its name."""
    proa.set_default_dtype(proa.empty(0).type(t).dtype)


def set_float32_matmul_precision(precision: str) -> None:
    """Permits less precise products. Proa's keep their full precision."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: {precision!r} is none of highest, high and medium"
        )


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Proa's results always repeat, at a given number of threads."""


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
) -> Any:
    """`proa.compile`. But for `fullgraph` and `disable`, the options tune PyTorch's compiler."""
    if callable(backend):
        raise NotImplementedError("compile: a backend that takes PyTorch's graphs cannot be used")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, disable=disable)
    return model if disable else proa.compile(model, fullgraph=fullgraph)


def save(*args: Any, **kwargs: Any) -> None:
    """`proa.save`, which here writes a file that PyTorch loads unless `format` says otherwise."""
    kwargs.setdefault("format", "torch")
    proa.save(*args, **kwargs)


OVERRIDES: dict[str, Any] = {
    "__version__": __version__,
    "compile": compile,
    "save": save,
    **FOR_EACH,
    **{
        name: taking_memory_format(function)
        for name, function in vars(proa).items()
        if name in ("clone", "empty") or name.endswith("_like")
    },
}
