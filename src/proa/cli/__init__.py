"""The `proa` command."""

from proa.cli._main import main

__all__ = ["main"]
