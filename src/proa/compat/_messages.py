"""What the alias says when a program asks for something that is not there."""

from __future__ import annotations

import sys
from types import FrameType

import proa

BINARY_PACKAGES = frozenset(
    {
        *("torchaudio", "torchcodec", "torchtext", "torchvision", "torch_xla"),
        *("torch_cluster", "torch_scatter", "torch_sparse", "torch_spline_conv"),
    }
)
"""Well-known packages that link to PyTorch. Any other gives itself away by one of `_NATIVE`."""

_NATIVE = ("torch._C", "torch.classes", "torch.ops", "torch.library", "torch.utils.cpp_extension")


def lacks(name: str) -> str:
    if name in _NATIVE:
        return needs_binaries(f"{_asking_package()}, which uses {name},")
    return f"{name} is not available: `torch` is Proa {proa.__version__} here, which lacks it"


def needs_binaries(who: str) -> str:
    return f"{who} needs PyTorch's binaries, so it cannot run while `torch` is Proa"


def _asking_package() -> str:
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("proa", "importlib", "_frozen_importlib"):
            return "the script" if package == "__main__" else package
        frame = frame.f_back
    return "the program"


def explain(error: BaseException) -> None:
    """Adds a note to an error that the alias caused, but did not raise itself."""
    from proa.compat._coverage import CLASSES, pytorch_names

    if isinstance(error, AttributeError):
        for section, kind in CLASSES.items():
            if isinstance(error.obj, kind) and error.name in pytorch_names()[section]:
                error.add_note(lacks(f"{section}.{error.name}"))
    elif isinstance(error, ImportError | OSError) and any(
        library in str(error) for library in ("libtorch", "libc10")
    ):
        error.add_note(needs_binaries("this extension"))
