"""Contractions by Einstein's convention, and the diagonals that they need."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions._arguments import (
    Dims,
    cast_to,
    check_ndim,
    surely_differ,
    surely_equal,
    wrap_dims,
    zeros_of,
)
from proa.functions._calls import library_function
from proa.functions._shapes import movedim

__all__ = ["diag", "diag_embed", "diagflat", "einsum", "inner", "tensordot", "trace"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

# A letter, or for a dimension under "...", its negative distance from the last of those.
_Label = str | int


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[_Label]

    def sizes(self, labels: Sequence[_Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[_Label]) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else ops.permute(self.tensor, order)

    def summed_to(self, kept: Collection[_Label]) -> _Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        total = cast_to(ops.sum(self.tensor, dims), self.tensor.dtype) if dims else self.tensor
        return _Term(total, [label for label in self.labels if label in kept])


@library_function
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiplies the operands, and sums over each letter that the output lacks: "ij,jk->ik".

    Without "->", the output has the letters that appear once, in order. Operands are contracted
    from left to right.
    """
    tensors = [x for item in operands for x in (item if isinstance(item, Sequence) else [item])]
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a str, not {type(equation).__name__}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(tensors):
        raise ShapeError(f"{equation!r} does not have {len(tensors)} operands")
    terms = [_Term(x, _labels(text, x)) for text, x in zip(left.split(","), tensors, strict=True)]
    output = _output([label for term in terms for label in term.labels], right if arrow else None)
    result, *rest = map(_without_repeats, terms)
    while rest:
        other, *rest = rest
        result = _contract(result, other, {*output, *(x for term in rest for x in term.labels)})
    return result.summed_to(output).ordered(output)


def _parse(text: str) -> tuple[str, bool, str]:
    if not (match := _TERM.fullmatch(text)):
        raise ShapeError(f"{text!r} may hold only letters and one ellipsis")
    return match[1], bool(match[2]), match[3]


def _labels(text: str, tensor: Tensor) -> list[_Label]:
    before, has_ellipsis, after = _parse(text)
    spare = tensor.ndim - len(before) - len(after)
    if spare < 0 or (spare and not has_ellipsis):
        raise ShapeError(f"{text!r} does not describe an operand of shape {tuple(tensor.shape)}")
    return [*before, *range(-spare, 0), *after]


def _output(labels: list[_Label], text: str | None) -> list[_Label]:
    batch = sorted({label for label in labels if isinstance(label, int)})
    if text is None:
        return [*batch, *sorted(x for x in labels if isinstance(x, str) and labels.count(x) == 1)]
    before, has_ellipsis, after = _parse(text)
    for letter in before + after:
        if letter not in labels or (before + after).count(letter) > 1:
            raise ShapeError(f"the output's {letter!r} must appear there once, and in an operand")
    return [*before, *batch * has_ellipsis, *after]


def _without_repeats(term: _Term) -> _Term:
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = [dim for dim, label in enumerate(term.labels) if label == repeated[0]][:2]
        others = [dim for dim in range(len(term.labels)) if dim not in pair]
        square = ops.permute(term.tensor, others + pair)
        if surely_differ(square.shape[-1:], square.shape[-2:-1]):
            raise ShapeError(f"{repeated[0]!r} has two sizes in {tuple(term.tensor.shape)}")
        term = _Term(_diagonal(square), [*(term.labels[dim] for dim in others), repeated[0]])
    return term


def _contract(a: _Term, b: _Term, needed: set[_Label]) -> _Term:
    a, b = _without_broadcasts(a, b), _without_broadcasts(b, a)
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    if surely_differ(a.sizes(shared), b.sizes(shared)):
        raise ShapeError(f"{shared} have the sizes {a.sizes(shared)} and {b.sizes(shared)}")
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))

    def matrices(term: _Term, first: list[_Label], second: list[_Label]) -> Tensor:
        shape = [*term.sizes(batch), math.prod(term.sizes(first)), math.prod(term.sizes(second))]
        return ops.reshape(term.ordered([*batch, *first, *second]), shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    if inner and (rows or columns):
        product = ops.matmul(left, right)
    elif inner:  # a batch of dot products, which fuses where tiny matrices would not
        product = ops.mul(left, ops.transpose(right, -1, -2))
        product = cast_to(ops.sum(product, -1), product.dtype)
    else:
        product = ops.mul(left, right)
    shape = [*a.sizes([*batch, *rows]), *b.sizes(columns)]
    return _Term(ops.reshape(product, shape), [*batch, *rows, *columns])


def _without_broadcasts(term: _Term, other: _Term) -> _Term:
    """Drops each dimension of size 1 that the other term has in another size."""
    spread = [
        label
        for label in term.labels
        if label in other.labels
        and surely_equal(term.sizes([label])[0], 1)
        and not surely_equal(other.sizes([label])[0], 1)
    ]
    kept = [label for label in term.labels if label not in spread]
    return _Term(ops.reshape(term.tensor, term.sizes(kept)), kept) if spread else term


def _diagonal(matrices: Tensor) -> Tensor:
    """A copy of the main diagonal of the last two dimensions."""
    *batch, rows, columns = matrices.shape
    flat = ops.reshape(matrices, (*batch, rows * columns))
    return ops.clone(ops.slice(flat, -1, 0, columns * columns, columns + 1))


@library_function
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's main diagonal."""
    check_ndim("input", input, 2)
    return ops.sum(_diagonal(input))


@library_function
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's `diagonal`-th diagonal, or the matrix that has a vector there."""
    if input.ndim != 1:
        check_ndim("input", input, 2)
        dim = int(diagonal > 0)
        return _diagonal(ops.slice(input, dim, abs(diagonal), input.shape[dim]))
    return diag_embed(input, diagonal)


@library_function
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in `dim1` and `dim2`, with the last dimension on their `offset`-th diagonal."""
    if input.ndim == 0:
        raise ShapeError("a 0-d tensor holds no diagonal")
    *batch, length = input.shape
    size = length + abs(offset)
    start = offset if offset >= 0 else -offset * size
    flat = ops.slice_scatter(
        zeros_of((*batch, size * size), input.dtype), input, -1, start, size + 1
    )
    matrices = ops.reshape(flat, (*batch, size, size))
    return matrices if (dim1, dim2) == (-2, -1) else movedim(matrices, (-2, -1), (dim1, dim2))


@library_function
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements on its `offset`-th diagonal."""
    return diag_embed(ops.reshape(input, -1), offset)


@library_function
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Dims] = 2) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or two lists of them."""
    if not isinstance(dims, Sequence):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise ShapeError(f"{tuple(a.shape)} and {tuple(b.shape)} do not both have {dims} dims")
        dims = (list(range(-dims, 0)), list(range(dims)))
    left, right = (wrap_dims(own, x.ndim) for own, x in zip(dims, (a, b), strict=True))
    if len(left) != len(right):
        raise ShapeError(f"dims {left} and {right} differ in length")
    labels: list[_Label] = [f"dim {dim}" for dim in range(a.ndim)]
    others = [labels[left[right.index(d)]] if d in right else d for d in range(b.ndim)]
    output = [label for label in labels + others if (label in labels) != (label in others)]
    return _contract(_Term(a, labels), _Term(b, others), set(output)).ordered(output)


@library_function
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Contracts the last dimensions of two tensors. A 0-d tensor just multiplies."""
    if input.ndim == 0 or other.ndim == 0:
        return ops.mul(input, other)
    if surely_differ(input.shape[-1:], other.shape[-1:]):
        raise ShapeError(f"{tuple(input.shape)} and {tuple(other.shape)} end in different sizes")
    return tensordot(input, other, ([-1], [-1]))
