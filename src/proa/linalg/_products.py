"""Products and diagonals, with the defaults that `linalg` gives them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import _products
from proa.functions._calls import library_function


@library_function
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
    return _products.cross(input, other, dim)


@library_function
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`."""
    return ops.sum(ops.mul(x, y), dim)


@library_function
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return ops.diagonal(A, offset, dim1, dim2)


@library_function
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, from left to right. The first and the last may be vectors."""
    ranks = [tensor.ndim for tensor in tensors]
    if len(ranks) < 2 or {ranks[0], ranks[-1]} - {1, 2} or set(ranks[1:-1]) - {2}:
        raise ShapeError(f"shapes {[tuple(x.shape) for x in tensors]} are no chain of matrices")
    return functools.reduce(ops.matmul, tensors)
