"""Tools around training."""

from proa.utils import data, hooks

__all__ = ["data", "hooks"]
