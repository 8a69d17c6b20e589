"""The `cpu` backend: the eager kernel library, which supports every op."""

from proa.backends.cpu._backend import CpuBackend, CpuWorkload

BACKEND = CpuBackend

__all__ = ["CpuBackend", "CpuWorkload"]
