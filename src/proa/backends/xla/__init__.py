"""The `xla` backend: programs printed as StableHLO, and compiled by jaxlib for one of its devices."""

from proa.backends.xla._backend import XlaBackend

BACKEND = XlaBackend

__all__ = ["BACKEND", "XlaBackend"]
