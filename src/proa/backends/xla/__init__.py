"""The `xla` backend: programs printed as StableHLO, which jaxlib compiles for its device."""

from proa.backends.xla._backend import XlaBackend

BACKEND = XlaBackend

__all__ = ["BACKEND", "XlaBackend"]
