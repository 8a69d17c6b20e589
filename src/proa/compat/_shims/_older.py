"""Older spellings at the top of `torch`, which it still accepts."""

from __future__ import annotations

from typing import NamedTuple

import proa
from proa._C import Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def svd(input: Tensor, some: bool = True) -> SVD:
    """`linalg.svd`, reduced by default, and with V in place of its transpose."""
    left, values, right = proa.linalg.svd(input, full_matrices=not some)
    return SVD(left, values, right.mT)


def qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    """`linalg.qr`."""
    return proa.linalg.qr(input, "reduced" if some else "complete")
