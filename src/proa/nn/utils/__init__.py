"""Tools that work on a model's parameters, spelled as in `torch.nn.utils`."""

from proa.nn.utils import parametrizations, parametrize, rnn
from proa.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from proa.nn.utils._hooked_norms import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from proa.nn.utils._vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
