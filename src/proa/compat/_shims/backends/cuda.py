"""Proa is not built with CUDA."""

from types import SimpleNamespace

from proa.compat._shims._no_device import is_available

__all__ = ["is_built", "matmul"]

is_built = is_available
matmul = SimpleNamespace(allow_tf32=False)
