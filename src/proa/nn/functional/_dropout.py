"""Dropout, of single elements or of whole channels."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions import rand
from proa.nn._arguments import check_fraction
from proa.nn.functional._activations import SELU_ALPHA, SELU_SCALE
from proa.rules.dtypes import float32


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest so as to keep the mean."""
    return _dropped("dropout", input, input.ndim, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([batch,] channels, length)."""
    return _dropped("dropout1d", input, _channels("dropout1d", input, 1), p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (batch, channels, H, W)."""
    # PyTorch takes three dimensions for a batch of sequences here.
    return _dropped("dropout2d", input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([batch,] channels, D, H, W)."""
    return _dropped("dropout3d", input, _channels("dropout3d", input, 3), p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu`: drops to its lower limit, and keeps a mean of 0 and a variance of 1."""
    return _dropped(
        "alpha_dropout", input, input.ndim, p, training, inplace, -SELU_ALPHA * SELU_SCALE
    )


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (batch, channels, ...)."""
    return _dropped(
        "feature_alpha_dropout", input, 2, p, training, inplace, -SELU_ALPHA * SELU_SCALE
    )


def _channels(op: str, input: Tensor, rank: int) -> int:
    if input.ndim - rank not in (1, 2):
        raise ShapeError(
            f"{op}: input {tuple(input.shape)} must have {rank + 1} or {rank + 2} dimensions"
        )
    return input.ndim - rank


def _dropped(
    op: str, input: Tensor, dims: int, p: float, training: bool, inplace: bool, floor: float = 0.0
) -> Tensor:
    """Draws once for each place in the first `dims` dimensions."""
    check_fraction(op, "p", p)
    if not training or p == 0:
        return input
    if not input.dtype.is_floating_point:
        raise DTypeError(f"{op}: input must be floating-point, but is {input.dtype}")
    kept = rand((*input.shape[:dims], *[1] * (input.ndim - dims)), dtype=float32) >= p
    if floor and p < 1:
        scale = ((1 - p) * (1 + p * floor**2)) ** -0.5
        result = (ops.where(kept, input, floor) - p * floor) * scale
    else:
        result = ops.where(kept, input * (1 / (1 - p) if p < 1 else 0), 0)
    return input.copy_(result) if inplace else result
