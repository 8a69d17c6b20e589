"""Products of vectors and matrices. Unlike `matmul`, these have fixed ranks."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions._arguments import (
    Operand,
    cast_to,
    check_ndim,
    first_of,
    surely_differ,
    surely_equal,
    wrap_dim,
)
from proa.functions._arithmetic import in_place, scaled
from proa.functions._calls import alias, library_function
from proa.functions._movement import with_ndim
from proa.functions._shapes import split

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addr",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "ger",
    "kron",
    "mm",
    "mv",
    "outer",
    "vdot",
]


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


def _added(input: Tensor, product: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    if input.dtype is not product.dtype:
        raise DTypeError(f"input is {input.dtype}, but the product is {product.dtype}")
    base, term = ops.expand(input, product.shape), scaled(product, alpha, product)
    if isinstance(beta, int | float) and beta == 0:
        return first_of(term, base)  # not even a NaN gets through
    return ops.add(scaled(base, beta, base), term)


@library_function
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added(input, mm(mat1, mat2), beta, alpha)


@library_function
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _added(input, mv(mat, vec), beta, alpha)


@library_function
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _added(input, outer(vec1, vec2), beta, alpha)


@library_function
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added(input, bmm(batch1, batch2), beta, alpha)


@library_function
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    return _added(input, cast_to(ops.sum(bmm(batch1, batch2), 0), batch1.dtype), beta, alpha)


@library_function
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    ndim = max(input.ndim, other.ndim)
    outer_sizes, inner_sizes = with_ndim(input, ndim).shape, with_ndim(other, ndim).shape
    left = ops.reshape(input, [n for size in outer_sizes for n in (size, 1)])
    right = ops.reshape(other, [n for size in inner_sizes for n in (1, size)])
    return ops.reshape(left * right, [m * n for m, n in zip(outer_sizes, inner_sizes, strict=True)])


@library_function
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`, or along the first dimension of size 3."""
    shapes = tuple(input.shape), tuple(other.shape)
    if dim is None:
        dim = next((d for d, size in enumerate(input.shape) if surely_equal(size, 3)), -1)
    dim = wrap_dim(dim, input.ndim)
    if input.ndim != other.ndim or any(surely_differ(s[dim : dim + 1], (3,)) for s in shapes):
        raise ShapeError(f"shapes {shapes} must have one rank, and the size 3 in dim {dim}")
    (ax, ay, az), (bx, by, bz) = (split(x, (1, 1, 1), dim) for x in (input, other))
    return ops.cat([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim)


addmm_ = in_place(addmm)
addmv_ = in_place(addmv)
addr_ = in_place(addr)
baddbmm_ = in_place(baddbmm)
ger = alias("ger", outer)
vdot = alias("vdot", dot)
