"""Dropout."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError
from proa.functions import rand
from proa.nn._arguments import check_fraction
from proa.nn.functional._activations import overwrite
from proa.rules.dtypes import float32


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest so as to keep the mean."""
    check_fraction("dropout", "p", p)
    if not training or p == 0:
        return input
    if not input.dtype.is_floating_point:
        raise DTypeError(f"dropout: input must be floating-point, but is {input.dtype}")
    if inplace:
        return overwrite(input, dropout, p)
    kept = rand(input.shape, dtype=float32) >= p
    return ops.where(kept, input * (1 / (1 - p) if p < 1 else 0), 0)
