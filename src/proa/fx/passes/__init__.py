"""Analyses of graphs."""

from proa.fx.passes import shape_prop

__all__ = ["shape_prop"]
