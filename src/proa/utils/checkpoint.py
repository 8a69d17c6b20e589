"""Trades time for memory: activations are dropped, and computed again for the backward pass."""

from proa.utils._checkpoint import CheckpointError, checkpoint, checkpoint_sequential

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]
