"""Additions to `proa.utils`."""
