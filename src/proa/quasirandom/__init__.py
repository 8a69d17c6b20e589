"""Sequences that cover the unit cube more evenly than random points do."""

from proa.quasirandom._sobol import SobolEngine

__all__ = ["SobolEngine"]
