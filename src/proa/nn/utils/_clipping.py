"""Limits on gradients. Neither reads a value, so both can be part of a compiled step."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator

from proa._C import Tensor
from proa._placement import moved
from proa.autograd import no_grad
from proa.functions import stack, zeros
from proa.nn.utils._vectors import listed


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their norm, taken as one vector, is at most `max_norm`.

    Returns the norm that they had. `error_if_nonfinite` reads it, which cannot be compiled.
    """
    grads = _gradients("clip_grad_norm_", parameters, "max_norm", max_norm)
    if not grads:
        return zeros(())
    order = float(norm_type)
    with no_grad():
        total = stack([moved(grad.norm(order), grads[0]._device) for grad in grads]).norm(order)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError(f"clip_grad_norm_: the gradients' {order:g}-norm is {total.item()}")
        scale = (max_norm / (total + 1e-6)).clamp(max=1)
        for grad in grads:
            grad.mul_(moved(scale, grad._device))
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps each element of the gradients to the range from `-clip_value` to `clip_value`."""
    grads = _gradients("clip_grad_value_", parameters, "clip_value", clip_value)
    with no_grad():
        for grad in grads:
            grad.clamp_(-clip_value, clip_value)


def _gradients(
    op: str, parameters: Tensor | Iterable[Tensor], name: str, limit: float
) -> list[Tensor]:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{op}: {name} must not be negative, but is {limit}")
    tensors = listed(op, parameters)
    if not tensors and isinstance(parameters, Iterator):
        warnings.warn(f"{op}: the iterator of parameters is empty or used up", stacklevel=3)
    return [grad for tensor in tensors if (grad := tensor.grad) is not None and grad.numel()]
