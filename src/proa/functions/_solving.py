"""Linear systems, inverses and determinants of the matrices in a tensor's last two dimensions."""

from __future__ import annotations

import math
from typing import NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    check_choice,
    check_matrices,
    first_of,
    may_need_gradient,
    surely_differ,
    surely_equal,
)
from proa.functions._calls import alias, library_function
from proa.functions._creation import eye
from proa.functions._decompositions import Truncated
from proa.functions._dtypes import finfo
from proa.functions._shapes import transposed_matrices as adjoint
from proa.functions._shapes import unbind
from proa.functions._views import broadcast_shapes
from proa.rules.dtypes import float32, float64, int64

__all__ = [
    "cholesky_inverse",
    "cholesky_solve",
    "det",
    "inverse",
    "logdet",
    "matrix_power",
    "slogdet",
]


class SignedLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _over_one_batch(*matrices: Tensor) -> list[Tensor]:
    for tensor in matrices:
        check_matrices(tensor)
    if all(surely_equal(x.shape[:-2], matrices[0].shape[:-2]) for x in matrices):
        return list(matrices)
    batch = broadcast_shapes(*[x.shape[:-2] for x in matrices])
    return [ops.expand(x, (*batch, *x.shape[-2:])) for x in matrices]


def _holds_vectors(B: Tensor, A: Tensor) -> bool:
    """Whether a right-hand side is one vector, or one for each matrix."""
    return B.ndim == 1 or surely_equal(B.shape, A.shape[:-1])


@library_function
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`."""
    factors, rows, _ = ops.lu_factors(A)
    is_vector = _holds_vectors(B, A)
    if is_vector and not left:
        raise ShapeError(f"without left, B must hold matrices, but has shape {tuple(B.shape)}")
    B = ops.unsqueeze(B, -1) if is_vector else B if left else adjoint(B)
    A, B, factors, rows = _over_one_batch(A, B, factors, ops.unsqueeze(rows, -1))
    X = ops.lu_solve(A, factors, ops.select(rows, -1, 0), B, not left)
    return ops.select(X, -1, 0) if is_vector else X if left else adjoint(X)


@library_function
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, for one triangle of `A`. With `unitriangular`, its diagonal counts as ones."""
    A, B = _over_one_batch(A, B)
    if left:
        return ops.triangular_solve(A, B, upper, unitriangular)
    return adjoint(ops.triangular_solve(adjoint(A), adjoint(B), not upper, unitriangular))


@library_function
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X of `A @ X = input`, given the Cholesky factor `input2` of A."""
    lower = adjoint(input2) if upper else input2
    halfway = solve_triangular(lower, input, upper=False)
    return solve_triangular(adjoint(lower), halfway, upper=True)


@library_function
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    check_matrices(input)
    return cholesky_solve(eye(input.shape[-1], dtype=input.dtype), input, upper)


@library_function
def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix is a LinAlgError."""
    factors, rows, _ = ops.lu_factors(A)
    return ops.lu_inverse(A, factors, rows)


@library_function
def det(A: Tensor) -> Tensor:
    """The determinant."""
    sides = A.shape[-2:]
    if A.dtype not in (float32, float64) or not any(surely_equal(sides, (n, n)) for n in (2, 3)):
        return ops.lu_det(A, *ops.lu_factors(A))
    # Written out, it fuses with its neighbours, and its derivatives are exact at any rank.
    rows = [unbind(row, -1) for row in unbind(A, -2)]

    def minor(i: int, j: int) -> Tensor:
        return rows[-2][i] * rows[-1][j] - rows[-2][j] * rows[-1][i]

    if len(rows) == 2:
        return minor(0, 1)
    return rows[0][0] * minor(1, 2) + rows[0][1] * minor(2, 0) + rows[0][2] * minor(0, 1)


@library_function
def slogdet(A: Tensor) -> SignedLogarithm:
    """The determinant's sign, and the logarithm of its absolute value."""
    factors, rows, parity = ops.lu_factors(A)
    sign = ops.prod(ops.sign(ops.diagonal(factors, 0, -2, -1)), -1) * parity
    return SignedLogarithm(sign, ops.lu_log_det(A, factors, rows))


@library_function
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant; NaN where that is negative."""
    sign, logarithm = slogdet(input)
    return ops.where(sign < 0, math.nan, logarithm)


@library_function
def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix multiplied by itself `n` times; for a negative `n`, its inverse."""
    check_matrices(input)
    if surely_differ(input.shape[-1:], input.shape[-2:-1]):
        raise ShapeError(f"the matrices must be square, but have shape {tuple(input.shape)}")
    if n == 0:
        return first_of(eye(input.shape[-1], dtype=input.dtype), input)
    result = base = inv(input) if n < 0 else ops.clone(input)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@library_function
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest X that brings `A @ X` nearest to `B`, always by way of `svd`.

    As in PyTorch, `driver` says which of the other results are not left empty.
    """
    check_choice("driver", driver, (None, "gels", "gelsy", "gelsd", "gelss"))
    if rcond is not None and rcond < 0:
        rcond = finfo(A.dtype).eps
    parts = Truncated.of(A, None, 0.0 if driver == "gels" else rcond)
    is_vector = _holds_vectors(B, A)
    B = ops.unsqueeze(B, -1) if is_vector else B
    # One factor after the other: multiplying them out first would lose the small residual.
    X = parts.right @ (parts.left @ ops.detach(B))
    if may_need_gradient(A, B):
        X = ops.reattach(X, parts.inverse_of(A) @ B)
    nothing = ops.full((0,), 0, A.dtype)
    has_residuals = driver not in (None, "gelsy") and A.shape[-2] > A.shape[-1]
    return LeastSquares(
        ops.select(X, -1, 0) if is_vector else X,
        ops.sum(ops.square(A @ X - B), -2) if has_residuals else nothing,
        ops.cast(nothing, int64) if driver == "gels" else ops.sum(parts.is_kept, -1),
        parts.values if driver in ("gelsd", "gelss") else nothing,
    )


inverse = alias("inverse", inv)
