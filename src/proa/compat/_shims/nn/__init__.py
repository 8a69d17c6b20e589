"""Additions to `proa.nn`."""

from proa.compat._shims.nn.parallel import DataParallel

__all__ = ["DataParallel"]
