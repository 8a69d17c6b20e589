"""Tools around training."""

from proa.utils import checkpoint, data, hooks

__all__ = ["checkpoint", "data", "hooks"]
