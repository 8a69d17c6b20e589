"""The answers for "cuda" and "the accelerator", for which `proa exec --device` gives a stand-in."""

from __future__ import annotations

from time import perf_counter

import proa
from proa._frames import warn
from proa.compat._shims import _no_device
from proa.functions._casts import TensorType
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


def get_rng_state(device: object = None) -> proa.Tensor:
    current_device()
    return proa.get_rng_state()


def set_rng_state(new_state: proa.Tensor, device: object = None) -> None:
    if is_available():
        proa.set_rng_state(new_state)


def synchronize(device: object = None) -> None:
    """Waits for every device."""
    if is_available():
        proa.lazy.sync()


def memory_allocated(device: object = None) -> int:
    if is_available():
        warn(f"the memory in use on {stand_ins['cuda']} is not known, and shows as 0", UserWarning)
    return 0


def reset_peak_memory_stats(device: object = None) -> None:
    """No peak is kept."""


def on_cuda(kind: TensorType) -> TensorType:
    members = {"dtype": kind.dtype, "_device": "cuda", "__module__": "torch.cuda"}
    return TensorType(kind.__name__, (), members)


class Event:
    """A moment in the device's work. Recording one waits for the work before it."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        current_device()
        self._seconds: float | None = None

    def record(self) -> None:
        synchronize()
        self._seconds = perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """`record` has waited already."""

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("elapsed_time: both events must have been recorded")
        return 1e3 * (end_event._seconds - self._seconds)
