"""Lengths of vectors, and distances and products between them."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import norm
from proa.functions._arguments import cast_to, surely_differ, widened
from proa.functions._calls import library_function


@library_function
def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> Tensor:
    """The vectors along `dim`, divided by their `p`-norm or by `eps`, whichever is larger."""
    wide = widened(input)
    return cast_to(wide / ops.clamp_min(norm(wide, p, dim, True), eps), input.dtype)


@library_function
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`, after broadcasting."""
    rank = max(x1.ndim, x2.ndim)
    first, second = (x.reshape(*[1] * (rank - x.ndim), *x.shape) for x in (x1, x2))
    if rank and surely_differ([first.shape[dim]], [second.shape[dim]]):
        first, second = (x.expand((x1 * x2).shape) for x in (first, second))
    return (normalize(first, 2, dim, eps) * normalize(second, 2, dim, eps)).sum(dim)


@library_function
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return norm(x1 - x2 + eps, p, -1, keepdim)


@library_function
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each k, on the inputs' last dimensions."""
    if (
        weight.ndim != 3
        or surely_differ(input1.shape[:-1], input2.shape[:-1])
        or surely_differ((*input1.shape[-1:], *input2.shape[-1:]), weight.shape[1:])
        or (bias is not None and surely_differ(bias.shape, weight.shape[:1]))
    ):
        raise ShapeError(
            f"inputs {tuple(input1.shape)} and {tuple(input2.shape)} must be (..., A) and (..., B),"
            f" weight {tuple(weight.shape)} must be (outputs, A, B), and the bias (outputs,)"
        )
    halfway = ops.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (halfway * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias
