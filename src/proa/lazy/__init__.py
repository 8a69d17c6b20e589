"""Lazy tensors: eager code whose kernels wait, and then run together as a compiled program."""

from proa.lazy._scope import enabled, sync

__all__ = ["enabled", "sync"]
