"""The tensors that a module trains."""

from __future__ import annotations

from typing import Self

from proa import _C
from proa._C import Tensor
from proa.functions import empty


class Parameter(Tensor):
    """A leaf on the memory of `data`. A module to which it is assigned lists it as a parameter."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a Tensor, not {type(data).__name__}")
        parameter = _C.as_subclass(cls, _C.with_values(data, "Parameter()"))
        parameter.requires_grad = requires_grad
        return parameter

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
