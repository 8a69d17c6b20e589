"""Looking up rows of a table."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa.functions import index_add, index_select, norm
from proa.functions._arguments import surely_differ
from proa.functions._calls import library_function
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
    """The rows of `weight` at the indices in `input`. Row `padding_idx` gets no gradient.

    A row that is read and is longer than `max_norm` is first shortened to that, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by the number of times that it is read.
    """
    refuse("embedding", sparse=sparse)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: weight must be a matrix, but is {tuple(weight.shape)}")
    if input.dtype not in (int32, int64):
        raise DTypeError(f"embedding: input must be int64 or int32, but is {input.dtype}")
    count, width = weight.shape
    padding_idx = padding_row("embedding", padding_idx, count)
    indices = input.reshape(-1, 1)
    try:
        if max_norm is not None:
            _shorten(weight.detach(), indices[:, 0], max_norm, norm_type)
        rows = ops.gather(weight, 0, indices.expand(indices.shape[0], width))
    except IndexError as error:
        raise IndexError(f"embedding: indices must be from 0 to {count - 1} ({error})") from None
    if scale_grad_by_freq:
        uses = _totals(ops.full(indices.shape, 1, int64), indices[:, 0], count)
        rows = ops.reattach(rows.detach(), rows / ops.gather(uses, 0, indices))
    if padding_idx is not None:
        rows = ops.where(indices == padding_idx, rows.detach(), rows)
    return rows.reshape((*input.shape, width))


@library_function
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` in each bag. An empty bag gives zeros.

    A bag is a row of a matrix `input`, or the part of a vector from one of `offsets` to the next.
    `padding_idx` counts for nothing.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', but is {mode!r}")
    bags, count = _bags(input, offsets, include_last_offset)
    indices = input.flatten()
    rows = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if mode != "sum" or surely_differ(per_sample_weights.shape, input.shape):
            raise ValueError(
                f"per_sample_weights need mode 'sum' and the input's shape {tuple(input.shape)}, "
                f"not {mode!r} and {tuple(per_sample_weights.shape)}"
            )
        rows = rows * per_sample_weights.flatten().unsqueeze(1)
    # What belongs to no bag goes into one more.
    if (padding := padding_row("embedding_bag", padding_idx, weight.shape[0])) is not None:
        bags = ops.where(indices == padding, count, bags)
    if mode == "max":
        blank = ops.full((count + 1, weight.shape[1]), 0, weight.dtype)
        places = bags.unsqueeze(1).expand(rows.shape)
        return blank.scatter_reduce(0, places, rows, "amax", include_self=False)[:-1]
    totals = _totals(rows, bags, count + 1)[:-1]
    if mode == "sum":
        return totals
    sizes = _totals(ops.full((rows.shape[0], 1), 1, int64), bags, count + 1)[:-1]
    return totals / ops.clamp_min(sizes, 1)


@library_function
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension, with a 1 at each index. By default it just holds the largest."""
    if tensor.dtype is not int64:
        raise DTypeError(f"indices must be int64, but are {tensor.dtype}")
    count = tensor.amax() + 1 if isinstance(num_classes, int) and num_classes == -1 else num_classes
    index = tensor.unsqueeze(-1)
    blank = ops.full((*tensor.shape, count), 0, int64)  # type: ignore[arg-type]
    return ops.scatter_add(blank, -1, index, ops.full(index.shape, 1, int64))


def _shorten(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    rows = index_select(weight, 0, indices)
    lengths = norm(rows, norm_type, 1, True)
    weight[indices] = ops.where(lengths > max_norm, rows * (max_norm / (lengths + 1e-7)), rows)


def _totals(rows: Tensor, places: Tensor, count: int) -> Tensor:
    return index_add(ops.full((count, *rows.shape[1:]), 0, rows.dtype), 0, places, rows)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags."""
    if input.ndim == 2 and offsets is None:
        return ops.iota(input.shape[0]).unsqueeze(1).expand(input.shape).flatten(), input.shape[0]
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ShapeError(
            f"input {tuple(input.shape)} must be a matrix, or a vector with a vector of offsets"
        )
    size = input.shape[0]
    offsets = ops.checked(offsets, offsets[:1] == 0, "offsets must start at 0")
    offsets = ops.checked(offsets, offsets[1:] >= offsets[:-1], "offsets must not decrease")
    offsets = ops.checked(offsets, ops.le(offsets, size), f"offsets pass the {size} indices")
    starts = _totals(ops.full(offsets.shape, 1, int64), offsets, size + 1)
    return starts[:-1].cumsum(0) - 1, offsets.shape[0] - bool(include_last_offset)
