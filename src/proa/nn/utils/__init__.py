"""Tools that work on all of a model's parameters at once, spelled as in `torch.nn.utils`."""

from proa.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from proa.nn.utils._vectors import parameters_to_vector, vector_to_parameters

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]
