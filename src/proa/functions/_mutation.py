"""Methods that overwrite a tensor, or change its place in autograd."""

from __future__ import annotations

from typing import TypeVar

from proa import _C_ops as ops
from proa import autograd
from proa._C import Tensor
from proa.autograd._backward import Tensors
from proa.functions._arguments import Operand, as_scalar
from proa.functions._calls import library_function

T = TypeVar("T", bound=Tensor)


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrites the tensor with `src`, broadcast and cast to fit."""
    return ops.copy_(input, src)


@library_function
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Overwrites every element with one number."""
    return ops.copy_(input, as_scalar(value, input.dtype))


@library_function
def zero_(input: Tensor) -> Tensor:
    """Overwrites every element with zero."""
    return ops.copy_(input, 0)


@library_function
def requires_grad_(input: T, requires_grad: bool = True) -> T:
    """Sets `requires_grad`, and returns the tensor."""
    input.requires_grad = requires_grad
    return input


@library_function
def detach_(input: T) -> T:
    """Takes a leaf out of autograd."""
    if not input.is_leaf:
        raise NotImplementedError("a history cannot be removed in place; use x = x.detach()")
    return requires_grad_(input, False)


def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Adds this tensor's gradient to the `grad` of each leaf, or of `inputs` alone."""
    autograd.backward(input, gradient, retain_graph, create_graph, inputs=inputs)
