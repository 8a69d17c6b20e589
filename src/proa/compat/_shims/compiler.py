"""Questions about `torch.compile`."""

from proa.autograd import _recorder

__all__ = ["is_compiling"]


def is_compiling() -> bool:
    """Whether this code is being recorded into a program."""
    return _recorder.active() is not None
