"""Proa is not built for Apple's GPUs."""

from proa.compat._shims._no_device import is_available

__all__ = ["is_available", "is_built"]

is_built = is_available
