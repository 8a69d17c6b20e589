"""Linear algebra on the float32 or float64 matrices in a tensor's last two dimensions."""

from proa._C_ops import matmul
from proa._errors import LinAlgError
from proa.functions._decompositions import (
    cholesky,
    eigh,
    eigvalsh,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from proa.functions._solving import det, inv, lstsq, matrix_power, slogdet, solve, solve_triangular
from proa.linalg._norms import cond, matrix_norm, norm, vector_norm
from proa.linalg._products import cross, diagonal, multi_dot, vecdot

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]
