"""Where kernels wait."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from proa.runtime import Backend

T = TypeVar("T")


def run_lazily(
    function: Callable[..., T],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    backends: Sequence[str | Backend],
) -> T:
    """Runs the function's Python once, with all of its effects. The results are ordinary tensors."""
    return function(*args, **kwargs)
