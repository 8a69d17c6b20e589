"""The wrapper that tensors needed before PyTorch 0.4."""

from __future__ import annotations

from types import SimpleNamespace

from proa._C import Tensor
from proa.autograd import queue_callback

__all__ = ["Variable"]


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False) -> Tensor:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: data must be a Tensor, not {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """Gives a new leaf on the memory of `data`. Every tensor counts as an instance."""

    _execution_engine = SimpleNamespace(queue_callback=queue_callback)
