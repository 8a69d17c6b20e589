"""Checkpoints: Proa's own, plain safetensors files, and PyTorch's. See docs/files.md."""

from proa.serialization._allowed import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from proa.serialization._api import load, save
from proa.serialization._errors import (
    CheckpointError,
    DamagedFileError,
    ForeignFileError,
    NewerFormatError,
    PickledObjectError,
)

__all__ = [
    "CheckpointError",
    "DamagedFileError",
    "ForeignFileError",
    "NewerFormatError",
    "PickledObjectError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]
