"""Devices as the core numbers them: which one new tensors go to, and copies between them.

An op runs on the device of its operands. One without any, such as `full`, goes to the chosen
device, which a library function sets from its arguments; with none chosen, it goes to the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa import _C
from proa._C import Tensor

HOST = 0

devices: dict[int, Any] = {}
"""The `proa.device` of each number but the host's. While it is empty, nothing need be placed."""


class on_device:
    """Chooses a device for the block."""

    __slots__ = ("_before", "_device")

    def __init__(self, device: int | None) -> None:
        self._device = device

    def __enter__(self) -> None:
        self._before = _C.choose_device(self._device)

    def __exit__(self, *_: object) -> None:
        _C.choose_device(self._before)


def filled_like(tensor: Tensor, number: float, shape: Sequence[int] | None = None) -> Tensor:
    """With the tensor's dtype and device, and its shape unless one is given."""
    size = tensor.shape if shape is None else shape
    if not devices:
        return _C.ops.full(size, number, tensor.dtype)
    with on_device(tensor._device):
        return _C.ops.full(size, number, tensor.dtype)


def moved(tensor: Tensor, device: int) -> Tensor:
    """The tensor itself if it is there already, or else a copy whose gradient comes back."""
    if tensor._device == device:
        return tensor
    if recorder := _C.recorder_for(tensor):
        with on_device(device):
            copy: Tensor = recorder.record_op("clone", (tensor,))
        return copy
    return _C.to(tensor, device)


def beside_the_rest(tensor: Tensor) -> Tensor:
    """A helper tensor that was made from the host's data, on the chosen device."""
    return moved(tensor, _C.chosen_device() or HOST)
