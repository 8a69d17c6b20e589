"""Where tensors live."""

from __future__ import annotations

from proa.functions._calls import library_function

__all__ = ["device", "get_default_device", "set_default_device"]


class device:
    """A place for tensors. Only "cpu" exists."""

    __slots__ = ()
    __module__ = "proa"

    def __init__(self, type: Device, index: int | None = None) -> None:
        check_device(type if index is None else f"{type}:{index}")

    @property
    def type(self) -> str:
        return "cpu"

    @property
    def index(self) -> int | None:
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device)

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return f"device(type={self.type!r})"


Device = device | str | None


def check_device(given: object) -> None:
    if given is None or isinstance(given, device):
        return
    if not isinstance(given, str | int):
        raise TypeError(f"device must be a proa.device or a str, not {type(given).__name__}")
    if given not in ("cpu", "cpu:0"):
        raise RuntimeError(f"there is no device {given!r}; tensors live on 'cpu'")


CPU: device = device("cpu")


def get_default_device() -> device:
    """Where new tensors go."""
    return CPU


@library_function
def set_default_device(device: Device) -> None:
    """Chooses where new tensors go."""
    check_device(device)
