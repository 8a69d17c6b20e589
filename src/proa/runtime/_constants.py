"""The handles of a program's constants and literals."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from proa import _C_ops
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.ir import SymbolicSize, Value, exact_key
from proa.runtime._backend import Backend
from proa.runtime._handles import ConstTensorHandle, ITensorHandle


class Constants:
    """Makes each handle once. Tensors that the `shared` pool has too get their handles from it.

    A network has one pool for its program, and each plan another, which goes with the plan.
    """

    def __init__(self, tensors: Mapping[Value, Tensor], shared: Constants | None = None) -> None:
        self._tensors = tensors
        self._shared = shared
        self._identities = {id(tensor) for tensor in tensors.values()}
        self._handles: dict[Hashable, ITensorHandle] = {}

    def __contains__(self, value: Value) -> bool:
        return value.number is not None or value in self._tensors

    def handle(self, value: Value, backend: Backend | None) -> ITensorHandle:
        """In the backend's memory, or without one in the host's."""
        handles = self._handles
        key: Hashable
        if value.number is not None:
            key = (backend, value.weak, exact_key(value.number), value.dtype)
        elif value in self._tensors:
            identity = id(self._tensors[value])
            key = (backend, value.weak, identity)
            if self._shared and identity in self._shared._identities:
                handles = self._shared._handles
        else:
            raise ValueError(f"a value of type {value} is read before any op computes it")
        if key not in handles:
            create = backend.create_constant if backend else ConstTensorHandle.adopt
            handles[key] = create(self.tensor(value))
            handles[key].weak = value.weak
        return handles[key]

    def tensor(self, value: Value) -> Tensor:
        if value.number is None:
            return self._tensors[value]
        assert not isinstance(value.number, SymbolicSize)
        with paused():
            return _C_ops.full((), value.number, value.dtype)


class StageConstants:
    """What one backend sees of them. Called with a value, it gives the handle."""

    def __init__(self, constants: Constants, backend: Backend) -> None:
        self._constants, self._backend = constants, backend
        self.tensor = constants.tensor

    def __contains__(self, value: Value) -> bool:
        return value in self._constants

    def __call__(self, value: Value) -> ITensorHandle:
        return self._constants.handle(value, self._backend)
