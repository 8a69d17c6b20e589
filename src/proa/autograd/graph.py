"""Control over what the graph keeps for the backward pass."""

from proa.autograd._graph import saved_tensors_hooks

__all__ = ["saved_tensors_hooks"]
