"""Products of vectors and matrices. Unlike `matmul`, these have fixed ranks."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import check_ndim, surely_differ
from proa.functions._calls import library_function

__all__ = ["bmm", "dot", "mm", "mv", "outer"]


@library_function
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    check_ndim("input", input, 2)
    check_ndim("mat2", mat2, 2)
    return ops.matmul(input, mat2)


@library_function
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    check_ndim("input", input, 3)
    check_ndim("mat2", mat2, 3)
    if surely_differ(input.shape[:1], mat2.shape[:1]):
        raise ShapeError(f"batches {tuple(input.shape)} and {tuple(mat2.shape)} differ in length")
    return ops.matmul(input, mat2)


@library_function
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    check_ndim("input", input, 2)
    check_ndim("vec", vec, 1)
    return ops.matmul(input, vec)


@library_function
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    check_ndim("input", input, 1)
    check_ndim("tensor", tensor, 1)
    return ops.matmul(input, tensor)


@library_function
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of an element of `input` with one of `vec2`."""
    check_ndim("input", input, 1)
    check_ndim("vec2", vec2, 1)
    return ops.mul(ops.unsqueeze(input, 1), vec2)
