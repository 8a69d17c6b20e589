"""What a backend implements, and how one is found by its name."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from proa._C import Tensor
from proa._machine import processor_name
from proa.ir import OpDesc, Program
from proa.rules.dtypes import DType
from proa.runtime._handles import ConstTensorHandle, HostTensorHandle, ITensorHandle
from proa.runtime._locks import ForkSafeLock
from proa.runtime._queue_descriptors import QueueDescriptor
from proa.runtime._workloads import IWorkload

_BUILT_IN = "proa.backends"  # the package, and also the entry point group

_made: dict[str, Backend] = {}
_lock = ForkSafeLock()


class UnavailableError(RuntimeError):
    """A backend cannot be used on this machine. `remedy` is the command that would mend that."""

    __module__ = "proa.runtime"

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy

    def __str__(self) -> str:
        return f"{self.reason}; try: {self.remedy}" if self.remedy else self.reason


class Backend(ABC):
    """A way to run ops, with memory of its own. The runtime copies values to it and back."""

    name: str

    @property
    def device_name(self) -> str:
        """The hardware that it runs on."""
        return "an unnamed device"

    @classmethod
    def device_names(cls) -> Sequence[str]:
        """The devices to choose from, if any. "name:N" calls the class with N as its argument."""
        return ()

    @abstractmethod
    def why_not(self, op: OpDesc) -> str | None:
        """Why the backend cannot run `op` as it is, or None if it can. Sizes may be symbolic."""

    def wants_whole(self, op: OpDesc) -> bool:
        """Whether `why_not` should be asked about this fused op, rather than about its parts.

        An op that is wanted whole and then refused goes whole to a later backend, if one takes it.
        """
        return False

    def claim(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        """Like `group`, but every backend is asked this before any is asked that.

        It is for groups that must take in ops before a preferred backend has grouped them.
        """
        return program.ops

    def takes_control_flow(self, op: OpDesc) -> bool:
        """Whether the backend runs this `cond` or `while` whole, as a group of one op.

        It is asked only in programs of fixed shapes. Otherwise the runtime runs the op, and the
        ops in its blocks are assigned like any others.
        """
        return False

    def group(self, program: Program, assignment: Mapping[OpDesc, str]) -> Sequence[OpDesc]:
        """The ops of a program with concrete sizes, in the order in which they are to run.

        `assignment` gives the name of each op's backend. The answer may drop and reorder ops, of
        any backend, so long as every value is computed before it is read. An op that is new belongs
        to this backend; if it is a `call`, its block becomes one workload. New ops keep the
        `Value`s that others read as their outputs: the runtime never looks at `Value.producer`.
        """
        return program.ops

    @abstractmethod
    def create_handle(self, shape: Sequence[int], dtype: DType) -> ITensorHandle:
        """New memory for one tensor."""

    def create_constant(self, tensor: Tensor) -> ITensorHandle:
        """A handle on a program's constant. It is asked for once, and serves every plan."""
        return ConstTensorHandle.adopt(tensor)

    @abstractmethod
    def create_workload(self, data: QueueDescriptor) -> IWorkload:
        """The workload of an op that `why_not` let pass, or of a group."""


class HostBackend(Backend):
    """A backend whose workloads are all `HostWorkload`s.

    The runtime plans their memory. A view that is left outside every group becomes a handle with
    strides, and no workload is asked for.
    """

    @property
    def device_name(self) -> str:
        return processor_name()

    def create_handle(self, shape: Sequence[int], dtype: DType) -> HostTensorHandle:
        return HostTensorHandle(shape, dtype).allocate()


def backend_names() -> list[str]:
    """The names of the built-in and the registered backends. None of them is imported."""
    import pkgutil
    from importlib.metadata import entry_points

    modules = pkgutil.iter_modules(importlib.import_module(_BUILT_IN).__path__)
    built_in = {module.name for module in modules if not module.name.startswith("_")}
    return sorted(built_in | entry_points(group=_BUILT_IN).names)


def get_backend(name: str) -> Backend:
    """The backend of that name, which is imported on first use. "name:N" chooses its device."""
    with _lock.held:  # or two threads could each make one, with memories that do not mix
        if name not in _made:
            _made[name] = _make_backend(name)
        return _made[name]


def _make_backend(name: str) -> Backend:
    family, colon, index = name.partition(":")
    factory = backend_class(family)
    if not colon:
        backend = factory()
    else:
        devices = factory.device_names()
        choices = {f"{family}:{number}": device for number, device in enumerate(devices)}
        if name not in choices:
            raise ValueError(f"there is no backend {name!r}; choose from {choices or [family]}")
        backend = factory(int(index))
    if not isinstance(backend, Backend) or backend.name != name:
        raise TypeError(f"{factory!r} must make a Backend whose name is {name!r}")
    return backend


def backend_class(name: str) -> Any:
    from importlib.util import find_spec

    module = f"{_BUILT_IN}.{name}"
    if name.isidentifier() and not name.startswith("_") and find_spec(module):
        return importlib.import_module(module).BACKEND
    from importlib.metadata import entry_points

    registered = entry_points(group=_BUILT_IN)
    if name not in registered.names:
        raise ValueError(f"there is no backend {name!r}; choose from {backend_names()}")
    return registered[name].load()
