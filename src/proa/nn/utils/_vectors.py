"""Parameters as one flat vector."""

from __future__ import annotations

from collections.abc import Iterable

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters' elements, one after another. Gradients flow back to them."""
    tensors = listed("parameters_to_vector", parameters)
    if not tensors:
        raise ValueError("parameters_to_vector: there is no parameter")
    return ops.cat([tensor.flatten() for tensor in tensors], 0)


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Rebinds each parameter's `data` to its part of `vec`, whose memory they then share."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: vec must be a Tensor, not {type(vec).__name__}")
    tensors = listed("vector_to_parameters", parameters)
    sizes = [tensor.numel() for tensor in tensors]
    if vec.ndim == 0 or not vec.shape[0] == vec.numel() == sum(sizes):
        raise ShapeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, "
            f"but vec has the shape {tuple(vec.shape)}"
        )
    for tensor, part in zip(tensors, vec.detach().split(sizes), strict=True):
        tensor.data = part.reshape(tensor.shape)


def listed(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    many = isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
    tensors = []
    for item in parameters if many else [parameters]:
        if not isinstance(item, Tensor):
            raise TypeError(
                f"{op}: expected tensors, such as model.parameters(), not a {type(item).__name__}"
            )
        tensors.append(item)
    return tensors
