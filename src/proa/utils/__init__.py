"""Tools around training."""

from proa.utils import data

__all__ = ["data"]
