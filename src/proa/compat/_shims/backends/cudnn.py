"""There is no cuDNN."""

from proa.compat._shims._no_device import is_available

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available", "version"]

allow_tf32 = enabled = True
benchmark = deterministic = False


def version() -> None:
    return None
