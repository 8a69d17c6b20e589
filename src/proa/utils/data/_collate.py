"""Joining samples into a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import as_tensor, stack, tensor
from proa.rules.dtypes import float64


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first dimension, inside any containers.

    Python floats give float64. Strings are left as they are, and a plain tuple becomes a list.
    """
    if len(batch) == 0:
        raise ValueError("default_collate: the batch is empty")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        parts = [sample if isinstance(sample, Tensor) else as_tensor(sample) for sample in batch]
        try:
            return stack(parts)
        except ShapeError as error:
            raise ShapeError(
                f"default_collate: the samples must have one shape; pad them in a collate_fn "
                f"({error})"
            ) from None
    if isinstance(first, float):
        return tensor(batch, dtype=float64)
    if isinstance(first, int | np.number | np.bool_):
        return tensor(batch)
    if isinstance(first, Mapping):
        for sample in batch:
            if odd := first.keys() ^ sample.keys():
                raise KeyError(f"default_collate: only some samples have the key {odd.pop()!r}")
        columns = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _mapping_like(first, columns)
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise ShapeError(f"default_collate: the samples have the lengths {sorted(lengths)}")
        return _sequence_like(first, list(map(default_collate, zip(*batch, strict=True))))
    raise TypeError(
        f"default_collate: cannot join samples of type {type(first).__name__}; "
        "return tensors, arrays, numbers, strings or containers of them, or pass a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """Turns the NumPy numbers and arrays inside one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "SUO" else as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(item) for key, item in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, list(map(default_convert, data)))
    return data


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if not isinstance(model, MutableMapping):
        return _rebuilt(model, items)
    result = copy.copy(model)
    for key, item in items.items():
        result[key] = item
    return result


def _sequence_like(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    return _rebuilt(model, items)


def _rebuilt(model: Any, items: Any) -> Any:
    try:
        return type(model)(items)
    except TypeError:  # as for a range, which cannot be made from its items
        return items
