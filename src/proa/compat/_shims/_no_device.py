"""The answers for any kind of device of which there is none."""

from __future__ import annotations

from typing import NoReturn


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def set_device(device: object) -> None:
    """As in PyTorch, a negative number asks for no device."""
    if not (isinstance(device, int) and device < 0):
        current_device()


def current_device() -> NoReturn:
    raise RuntimeError("there is no accelerator: `torch` is Proa here, and runs on the CPU")


def manual_seed(seed: int) -> None:
    """There is no generator to seed."""


def synchronize(device: object = None) -> None:
    """There is no work to wait for."""


def empty_cache() -> None:
    """There is no memory to release."""
