"""Looking up rows of a table."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.nn._arguments import padding_row, refuse
from proa.rules.dtypes import int32, int64


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices in `input`. Row `padding_idx` gets no gradient."""
    refuse(
        "embedding",
        max_norm=max_norm is not None,
        scale_grad_by_freq=scale_grad_by_freq,
        sparse=sparse,
    )
    if weight.ndim != 2:
        raise ShapeError(f"embedding: weight must be a matrix, but is {tuple(weight.shape)}")
    if input.dtype not in (int32, int64):
        raise DTypeError(f"embedding: input must be int64 or int32, but is {input.dtype}")
    count, width = weight.shape
    padding_idx = padding_row("embedding", padding_idx, count)
    indices = input.reshape(-1, 1)
    try:
        rows = ops.gather(weight, 0, indices.expand(indices.shape[0], width))
    except IndexError as error:
        raise IndexError(f"embedding: indices must be from 0 to {count - 1} ({error})") from None
    if padding_idx is not None:
        rows = ops.where(indices == padding_idx, rows.detach(), rows)
    return rows.reshape((*input.shape, width))
