"""Inputs that are declared by shape and dtype, and not taken from an example."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa import ir
from proa._C import Tensor
from proa._capture.aliases import Alias
from proa._capture.sizes import SymInt
from proa._capture.state import State
from proa._capture.tensors import Traced
from proa.rules.dtypes import DType


def declared_input(
    state: State,
    caller: str,
    name: str,
    shape: Sequence[int | str | None],
    dtype: DType,
    requires_grad: bool | None,
) -> tuple[ir.Value, Tensor]:
    """With None for `requires_grad`, a floating-point input does."""
    if not isinstance(dtype, DType):
        raise TypeError(f"{caller}: dtype must be a proa.dtype, not {type(dtype).__name__}")
    sizes = tuple(_size(caller, name, axis, size) for axis, size in enumerate(shape))
    value = state.new_input(ir.TensorType(sizes, dtype), state.slots.add(None), name)
    traced = Traced(state.recorder, Alias(value))
    if dtype.is_floating_point and requires_grad is not False:
        value.requires_grad = True
        traced.leaf = value
        state.leaves[value] = traced
    return value, traced.as_tensor()


def _size(caller: str, name: str, axis: int, size: Any) -> ir.Size:
    if isinstance(size, SymInt) and size.size.name:
        return size.size
    if isinstance(size, str) and size.isidentifier():
        return ir.symbol(size)
    if size is None or (isinstance(size, int) and size == -1):
        return ir.symbol(f"{name}.{axis}")
    if isinstance(size, SymInt | bool) or not hasattr(size, "__index__") or size < 0:
        raise ValueError(f"{caller}: size {size!r} of {name!r} is no count, None or name")
    return int(size)
