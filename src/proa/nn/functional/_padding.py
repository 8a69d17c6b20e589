"""Padding, and cropping as its negative."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import index_select
from proa.functions._arguments import as_scalar, replaced
from proa.functions._calls import library_function

_MODES = ("constant", "reflect", "replicate", "circular")


@library_function
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Extends the last dimensions. `pad` holds (before, after) for each, the last one first.

    `mode` is "constant", "reflect", "replicate" or "circular". A negative amount crops.
    """
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is none of {', '.join(_MODES)}")
    if mode != "constant" and value:
        raise ValueError(f"mode {mode!r} takes no value, but {value} was given")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(
            f"{tuple(pad)} must hold a pair for each padded dimension of {tuple(input.shape)}"
        )
    result = input
    for pair in range(len(pad) // 2):
        dim, before, after = input.ndim - 1 - pair, pad[2 * pair], pad[2 * pair + 1]
        size = input.shape[dim]
        if _surely_negative(size + _crop(before) + _crop(after)):
            raise ShapeError(f"({before}, {after}) crops more than the {size} of dim {dim}")
        if isinstance(before, int) and isinstance(after, int) and before == after == 0:
            continue
        if mode == "constant":
            result = _filled(result, dim, before, after, 0 if value is None else value)
        else:
            result = index_select(result, dim, _sources(mode, dim, size, before, after))
    return ops.clone(input) if result is input else result


def _surely_negative(size: int) -> bool:
    return isinstance(size, int) and size < 0


def _crop(amount: int) -> int:
    return amount if _surely_negative(amount) else 0


def _filled(input: Tensor, dim: int, before: int, after: int, value: float) -> Tensor:
    fill = as_scalar(value, input.dtype)
    first, last = (
        ops.expand(fill, replaced(input.shape, dim, amount - _crop(amount)))
        for amount in (before, after)
    )
    if _crop(before) or _crop(after):
        input = ops.slice(input, dim, -_crop(before), input.shape[dim] + _crop(after))
    return ops.cat([first, input, last], dim)


def _sources(mode: str, dim: int, size: int, before: int, after: int) -> Tensor:
    """For each place of the padded dimension, the place of the input that it shows."""
    places = ops.sub(ops.iota(size + before + after), before)
    if mode == "replicate":
        if _surely_negative(size - 1):
            raise ShapeError(f"dim {dim} is empty, so it has no edge to replicate")
        return ops.clamp_max(ops.clamp_min(places, 0), size - 1)
    period = size + _crop(before) + _crop(after)  # what is cropped does not wrap round
    most = size - 1 if mode == "reflect" else period
    if _surely_negative(most - before) or _surely_negative(most - after):
        raise ShapeError(
            f"mode {mode!r} can pad dim {dim} of size {size} by at most {most}, "
            f"not by ({before}, {after})"
        )
    if mode == "reflect":
        return ops.sub(size - 1, ops.abs(ops.sub(size - 1, ops.abs(places))))
    return ops.sub(ops.remainder(ops.add(places, _crop(before)), period), _crop(before))
