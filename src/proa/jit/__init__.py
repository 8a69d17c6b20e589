"""Compiles Python functions into programs."""

from proa._capture.source import CaptureError
from proa.jit._to_static import to_static

__all__ = ["CaptureError", "to_static"]
