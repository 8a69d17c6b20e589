"""Questions about `torch.compile`."""

from typing import Any

from proa.autograd import _recorder

__all__ = ["disable", "is_compiling"]


def is_compiling() -> bool:
    """Whether this code is being recorded into a program."""
    return _recorder.active() is not None


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Gives `fn` as it is: code that cannot be captured is found, and run as Python, unasked."""
    return disable if fn is None else fn
