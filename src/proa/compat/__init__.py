"""Runs PyTorch programs on Proa. See docs/pytorch.md."""

from proa.compat._install import install

__all__ = ["install"]
