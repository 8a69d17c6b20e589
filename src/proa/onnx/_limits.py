"""Sizes past which a model is refused before memory is taken. docs/onnx.md lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from proa.onnx._errors import ModelError

MOST_ELEMENTS = 1 << 32  # of any one tensor
MOST_DIMS = 16
MOST_SPARSE_ELEMENTS = 1 << 28  # of all sparse tensors together, once they are dense
MOST_NESTING = 24  # of subgraphs and function calls
MOST_NODES = 1 << 20  # with every call of a function written out
MOST_SETTING_ELEMENTS = 1 << 16  # of a value that is computed or read during import
MOST_COMPUTED_SIZES = 1 << 10  # in one list that a run computes, such as a shape or splits
MOST_VARIANTS = 16  # of a network that specialises on its inputs


def check_shape(what: str, shape: Sequence[object]) -> None:
    sizes = [size for size in shape if isinstance(size, int)]
    if len(shape) > MOST_DIMS:
        raise ModelError(f"{what} has {len(shape)} dimensions, and the limit is {MOST_DIMS}")
    if any(size < 0 for size in sizes):
        raise ModelError(f"{what} has a negative size in its shape {tuple(shape)}")
    if math.prod(size or 1 for size in sizes) > MOST_ELEMENTS:
        raise ModelError(
            f"{what} has shape {tuple(shape)}, and the limit is {MOST_ELEMENTS} elements"
        )
