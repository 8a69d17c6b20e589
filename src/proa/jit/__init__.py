"""Compiles Python functions into programs."""

from typing import Final

from proa._capture.source import CaptureError
from proa.jit._export import InputSpec
from proa.jit._markers import annotate, export, ignore, is_scripting, is_tracing, unused
from proa.jit._recorder import TracerWarning
from proa.jit._saved.loading import load
from proa.jit._saved.saving import save
from proa.jit._script import script, trace
from proa.jit._to_static import CaptureWarning, to_static

__all__ = [
    "CaptureError",
    "CaptureWarning",
    "Final",
    "InputSpec",
    "TracerWarning",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "load",
    "save",
    "script",
    "to_static",
    "trace",
    "unused",
]
