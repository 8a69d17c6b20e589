"""Checks and normal forms of the arguments that layers share with their functions."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from proa._C import Tensor

IntPerAxis = int | Sequence[int]


def per_axis(op: str, name: str, value: IntPerAxis, rank: int, least: int) -> tuple[int, ...]:
    """One number for all `rank` image axes, or one for each."""
    items: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if len(items) not in (1, rank) or not all(hasattr(item, "__index__") for item in items):
        counts = "one integer" if rank == 1 else f"one integer or {rank}"
        raise TypeError(f"{op}: {name} must be {counts}, but is {value!r}")
    numbers = tuple(map(operator.index, items)) * (rank // len(items))
    if min(numbers) < least:
        raise ValueError(f"{op}: {name} must be at least {least}, but is {value!r}")
    return numbers


def check_named_padding(op: str, padding: str, stride: tuple[int, ...]) -> None:
    if padding not in ("same", "valid"):
        raise ValueError(f"{op}: padding must be numbers, 'same' or 'valid', but is {padding!r}")
    if padding == "same" and max(stride) > 1:
        raise ValueError(f"{op}: padding 'same' needs a stride of 1, but the stride is {stride}")


def check_fraction(op: str, name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{op}: {name} must be between 0 and 1, but is {value}")


def refuse(op: str, **requested: bool) -> None:
    """Raises for the first of PyTorch's options that was asked for, and that Proa lacks."""
    for name, asked in requested.items():
        if asked:
            raise NotImplementedError(f"{op}: only the default of {name} is supported")


def padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise IndexError(f"{op}: padding_idx {padding_idx} is out of range for {rows} embeddings")
    return padding_idx % rows


def reduction_of(op: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older flags, where either is given, overrule `reduction`."""
    if size_average is not None or reduce is not None:
        if reduce is not None and not reduce:
            return "none"
        return "mean" if size_average is None or size_average else "sum"
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', but is {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def surely(comparison: object) -> bool:
    """False also for a comparison of symbolic sizes that only a run can decide."""
    return comparison is True


def one_for_each(name: str, value: Any, count: int = 2) -> tuple[Any, ...]:
    """A number for each of `count` dimensions. Symbolic sizes and floats pass."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, Iterable):
        return (value,) * count
    items = tuple(item.item() if hasattr(item, "item") else item for item in value)
    if len(items) != count:
        raise ValueError(f"{name} must be one number or {count}, but is {items}")
    return items
