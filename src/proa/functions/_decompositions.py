"""Factorisations of the matrices in a tensor's last two dimensions, and what they reveal."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Dims,
    Operand,
    as_tuple,
    check_choice,
    check_matrices,
    may_need_gradient,
    wrap_dims,
)
from proa.functions._calls import library_function
from proa.functions._dtypes import finfo
from proa.functions._shapes import movedim
from proa.functions._shapes import transposed_matrices as adjoint

__all__ = ["cholesky", "pinverse"]


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@library_function
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L of a positive-definite `L @ L.mT`, or with `upper` its transpose."""
    return adjoint(ops.cholesky_factor(adjoint(input))) if upper else ops.cholesky_factor(input)


@library_function
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """`A = Q @ R`, for an orthonormal Q and upper triangular R. In mode "complete", Q is square."""
    check_choice("mode", mode, ("reduced", "complete", "r"))
    q, r = ops.qr_factors(A, mode == "complete")
    return QR(ops.full((0,), 0, A.dtype) if mode == "r" else q, r)


def _lower(A: Tensor, triangle: str) -> Tensor:
    check_choice("UPLO", triangle, ("L", "U", "l", "u"))
    return adjoint(A) if triangle in "Uu" else A


@library_function
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors in columns."""
    A = _lower(A, UPLO)
    vectors, values = ops.eigh_factors(A)
    return Eigen(ops.spectrum(A, vectors, values, adjoint(vectors)), vectors)


@library_function
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a symmetric matrix."""
    if may_need_gradient(A):
        return eigh(A, UPLO).eigenvalues
    return ops.eigh_factors(_lower(A, UPLO), False)[1]


@library_function
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """`A = U @ diag(S) @ Vh`, with S descending. With `full_matrices`, U and Vh are square."""
    left, values, right = ops.svd_factors(A, "full" if full_matrices else "reduced")
    count = values.shape[-1]
    used = ops.slice(left, -1, 0, count), values, ops.slice(right, -2, 0, count)
    return SVD(left, ops.spectrum(A, *used), right)


@library_function
def svdvals(A: Tensor) -> Tensor:
    """The singular values, in descending order."""
    return svd(A, False).S if may_need_gradient(A) else ops.svd_factors(A, "values")[1]


def over_matrices(
    measure: Callable[[Tensor], Tensor], input: Tensor, dim: Dims, keepdim: bool
) -> Tensor:
    """A number for each matrix in the two dimensions `dim`."""
    check_matrices(input)
    if len(as_tuple(dim)) != 2:
        raise ShapeError(f"dim must name two dimensions, but is {dim}")
    dims = wrap_dims(dim, input.ndim)
    result = measure(movedim(input, dims, (-2, -1)))
    kept = [1 if axis in dims else size for axis, size in enumerate(input.shape)]
    return ops.reshape(result, kept) if keepdim else result


def nuclear_norm(input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return over_matrices(lambda matrices: ops.sum(svdvals(matrices), -1), input, dim, keepdim)


def significant(A: Tensor, sizes: Tensor, atol: Operand | None, rtol: Operand | None) -> Tensor:
    """Which singular values of `A` exceed `atol`, and `rtol` times the largest."""

    def per_matrix(tolerance: Operand) -> Operand:
        return ops.unsqueeze(tolerance, -1) if isinstance(tolerance, Tensor) else tolerance

    if rtol is None:
        rounding = ops.cast(ops.maximum(*A.shape[-2:]), A.dtype) * finfo(A.dtype).eps
        rtol = rounding if atol is None else ops.where(ops.gt(atol, 0), 0, rounding)
    is_large = sizes > ops.peak(sizes, -1, True) * per_matrix(rtol)
    return is_large if atol is None else is_large & (sizes > per_matrix(atol))


@library_function
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values exceed both `atol` (or `tol`) and `rtol` times the largest."""
    if tol is not None and atol is not None:
        raise TypeError("takes tol or atol, but not both")
    A = ops.detach(A)
    sizes = ops.abs(eigvalsh(A)) if hermitian else svdvals(A)
    return ops.sum(significant(A, sizes, tol if atol is None else atol, rtol), -1)


class Truncated(NamedTuple):
    """The pseudo-inverse of a matrix, in parts: it is `right @ left`. They have no history."""

    left: Tensor
    right: Tensor
    values: Tensor
    is_kept: Tensor

    @staticmethod
    def of(
        A: Tensor, atol: Operand | None, rtol: Operand | None, hermitian: bool = False
    ) -> Truncated:
        A = ops.detach(A)
        if hermitian:
            left, values = ops.eigh_factors(A)
            right = adjoint(left)
        else:
            left, values, right = ops.svd_factors(A)
        is_kept = significant(A, ops.abs(values), atol, rtol)
        scales = ops.unsqueeze(ops.where(is_kept, 1 / values, 0), -2)
        return Truncated(adjoint(left), adjoint(right) * scales, values, is_kept)

    def inverse_of(self, A: Tensor) -> Tensor:
        return ops.pseudo_inverse(A, ops.matmul(self.right, self.left))


@library_function
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts. `rcond` is `rtol`."""
    if rcond is not None and rtol is not None:
        raise TypeError("takes rcond or rtol, but not both")
    return Truncated.of(A, atol, rcond if rtol is None else rtol, hermitian).inverse_of(A)


@library_function
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a fixed tolerance."""
    return pinv(input, rcond)
