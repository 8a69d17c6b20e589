"""The answers for "cuda" and "the accelerator", for which `proa exec --device` gives a stand-in."""

from __future__ import annotations

import proa
from proa._frames import warn
from proa.compat._shims import _no_device
from proa.functions._devices import stand_ins


def stand_in_for_cuda(device: proa.device) -> None:
    stand_ins.update(dict.fromkeys(("cuda", "cuda:0", "0"), str(device)))


def is_available() -> bool:
    return "cuda" in stand_ins


def device_count() -> int:
    return int(is_available())


def current_accelerator(check_available: bool = False) -> proa.device | None:
    return proa.device("cuda") if is_available() else None


def current_device() -> int:
    return 0 if is_available() else _no_device.current_device()


def set_device(device: proa.device | str | int) -> None:
    if not is_available() or (isinstance(device, int) and device < 0):
        return _no_device.set_device(device)
    if proa.device(str(device)) != current_accelerator():
        raise ValueError(f"set_device: {device} is not the accelerator, {current_accelerator()}")


def get_device_name(device: object = None) -> str:
    current_device()
    return proa.runtime.get_backend(stand_ins["cuda"]).device_name


def manual_seed(seed: int) -> None:
    """The stand-in draws from the one default generator."""
    if is_available():
        proa.manual_seed(seed)


def synchronize(device: object = None) -> None:
    """Waits for every device."""
    if is_available():
        proa.lazy.sync()


def memory_allocated(device: object = None) -> int:
    if is_available():
        warn(f"the memory in use on {stand_ins['cuda']} is not known, and shows as 0", UserWarning)
    return 0
