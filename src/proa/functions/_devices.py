"""Where tensors live."""

from __future__ import annotations

import operator
import pkgutil
import threading
from typing import Any, Self

from proa import _C
from proa._C import Tensor
from proa._placement import HOST, devices

__all__ = ["device", "get_default_device", "set_default_device"]

# These live in the layers above.
_CANONICAL_NAME = "proa._capture.devices:canonical_name"
_PROGRAMS = "proa.lazy._programs:DevicePrograms"

_numbers = {"cpu": HOST, "cpu:0": HOST}  # by each name that has been used

stand_ins: dict[str, str] = {}
"""The names of devices that another stands in for, as "cuda" under `proa exec --device`."""


class _Blocks(threading.local):
    def __init__(self) -> None:
        self.outer_defaults: list[int | None] = []


_blocks = _Blocks()


class device:
    """A place for tensors: "cpu", "xla", "opencl", or one of several such as "opencl:1".

    In a `with` block, it is this thread's default device.
    """

    __module__ = "proa"
    _name, _number = "cpu", HOST  # older pickles hold neither

    def __init__(self, type: Device, index: int | None = None) -> None:
        name = type if index is None else f"{type}:{operator.index(index)}"
        self._number = number_of(name)
        is_own = isinstance(name, str) and self._number != HOST and name not in stand_ins
        self._name = str(name) if is_own else _name_of(self._number)

    @property
    def type(self) -> str:
        return self._name.partition(":")[0]

    @property
    def index(self) -> int | None:
        index = self._name.partition(":")[2]
        return int(index) if index else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and other._number == self._number

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self._name,)

    def __enter__(self) -> Self:
        _blocks.outer_defaults.append(_C.exchange_thread_default_device(self._number))
        return self

    def __exit__(self, *_: object) -> None:
        _C.exchange_thread_default_device(_blocks.outer_defaults.pop())


Device = device | str | None


def number_of(given: object) -> int:
    """The core's number for a device. None stands for the one that new tensors go to."""
    if given is None:
        return _C.device_among(())
    if isinstance(given, device):
        return given._number
    if not isinstance(given, str | int):
        raise TypeError(f"device must be a proa.device or a str, not {type(given).__name__}")
    name = stand_ins.get(str(given), str(given))
    return _numbers[name] if name in _numbers else _opened(name, given)


def _opened(name: str, given: str | int) -> int:
    canonical = pkgutil.resolve_name(_CANONICAL_NAME)(name, given)
    if canonical not in _numbers:
        number = _C.add_device(canonical, pkgutil.resolve_name(_PROGRAMS)(canonical))
        made = object.__new__(device)
        made._name, made._number = canonical, number
        devices[number] = made
        _numbers.setdefault(canonical, number)  # of threads that race, all take the first's
    return _numbers.setdefault(name, _numbers[canonical])


def _name_of(number: int) -> str:
    return "cpu" if number == HOST else str(devices[number])


CPU: device = device("cpu")


def device_of(input: Tensor) -> device:
    """Where the tensor lives."""
    found: device = devices.get(input._device, CPU)
    return found


def get_default_device() -> device:
    """Where new tensors go."""
    found: device = devices.get(_C.default_device(), CPU)
    return found


def set_default_device(device: Device) -> None:
    """Chooses where new tensors go, on all threads. None stands for the CPU."""
    number = HOST if device is None else number_of(device)
    if (recorder := _C.recorder_for(None)) and number != _C.default_device():
        recorder.refuse("a program cannot change the default device; use `with proa.device(...)`")
    _C.set_process_default_device(number)
