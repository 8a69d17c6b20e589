"""The `jit` backend: fused loops and row tiles, generated as vector code for this processor."""

from proa.backends.jit._backend import JitBackend, JitWorkload

BACKEND = JitBackend

__all__ = ["JitBackend", "JitWorkload"]
