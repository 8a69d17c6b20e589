"""The older spellings of `torch.amp`, with the device left out."""

from __future__ import annotations

from proa.compat._shims import amp

__all__ = ["GradScaler", "autocast"]


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: object = None, cache_enabled: bool = True
    ) -> None:
        amp.check_off("autocast", "cuda", enabled)


class GradScaler(amp.GradScaler):
    def __init__(
        self,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        amp.check_off("GradScaler", "cuda", enabled)
