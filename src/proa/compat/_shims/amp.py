"""Mixed precision, which works only while it is off."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import ContextDecorator
from typing import Any, Self, TypeVar

from proa._placement import devices

__all__ = ["GradScaler", "autocast"]

T = TypeVar("T")


def check_off(name: str, device: object, enabled: bool) -> None:
    """PyTorch too turns it off, with a warning, for a device that is not there."""
    if enabled and str(device).startswith("cpu"):
        raise NotImplementedError(f"{name}: Proa has no mixed precision; pass enabled=False")
    if enabled:
        cause = "Proa has no mixed precision" if devices else f"there is no device {device!r}"
        warnings.warn(f"{name} is off, since {cause}", stacklevel=3)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return False


class autocast(ContextDecorator):
    """A region in which every op keeps its dtype."""

    def __init__(
        self,
        device_type: str,
        dtype: object = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        check_off("autocast", device_type, enabled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class GradScaler:
    """A scaler whose scale is always 1."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        check_off("GradScaler", device, enabled)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: T) -> T:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: object = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pass
