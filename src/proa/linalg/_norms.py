"""Norms of vectors and of matrices."""

from __future__ import annotations

import math

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import _reductions
from proa.functions._arguments import Dims, as_tuple, cast_to, check_choice, check_float
from proa.functions._calls import library_function
from proa.functions._decompositions import over_matrices, svdvals
from proa.functions._solving import inv
from proa.rules.dtypes import DType


@library_function
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The `ord`-norm of the elements along `dim`. Where it is 0, so is its gradient."""
    if isinstance(ord, str):
        raise ValueError(f"ord must be a number for vectors, but is {ord!r}")
    return _reductions.norm(x, ord, dim, keepdim, dtype=dtype)


@library_function
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices in `dim`. A negative `ord` takes the smallest for the largest."""
    check_choice("ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    A = cast_to(A, dtype)
    check_float("A", A.dtype)

    def measure(matrices: Tensor) -> Tensor:
        if isinstance(ord, str):
            return _reductions.norm(matrices, ord, (-2, -1))
        if abs(ord) == 2:
            sizes = svdvals(matrices)
        else:
            sizes = ops.sum(ops.abs(matrices), -2 if abs(ord) == 1 else -1)
        return ops.amax(sizes, -1) if ord > 0 else ops.amin(sizes, -1)

    return over_matrices(measure, A, dim, keepdim)


@library_function
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` along one dimension, or `matrix_norm` over two; by default, the 2-norm."""
    if ord is None:
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(A.ndim)) if dim is None else as_tuple(dim)
    if len(dims) not in (1, 2):
        raise ShapeError(f"ord {ord!r} needs one or two dimensions, not {dims} of {tuple(A.shape)}")
    if len(dims) == 2 or isinstance(ord, str):
        return matrix_norm(A, ord, dims, keepdim, dtype=dtype)
    return vector_norm(A, ord, dims, keepdim, dtype=dtype)


@library_function
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number: the `p`-norm of a matrix times that of its inverse."""
    if p is not None and p not in (2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    largest, smallest = ops.select(values, -1, 0), ops.select(values, -1, -1)
    return smallest / largest if p == -2 else largest / smallest
