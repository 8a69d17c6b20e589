"""Cyclical learning rates (Smith, 2017)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._one_cycle import check_momentum, set_momenta
from proa.optim.lr_scheduler._scheduler import LRScheduler

_MODES = ("triangular", "triangular2", "exp_range")


class CyclicLR(LRScheduler):
    """Moves the rate from `base_lr` to `max_lr` and back in straight lines, again and again.

    The height halves each cycle in mode "triangular2", and shrinks by `gamma` each step in
    "exp_range"; or else `scale_fn` gives it. The momentum moves the other way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        down = step_size_up if step_size_down is None else step_size_down
        self._require(step_size_up > 0, "step_size_up", "positive", step_size_up)
        self._require(down >= 0, "step_size_down", "at least 0", down)
        self._require(scale_fn is not None or mode in _MODES, "mode", f"one of {_MODES}", mode)
        known = scale_mode in ("cycle", "iterations")
        self._require(known, "scale_mode", "'cycle' or 'iterations'", scale_mode)
        if cycle_momentum:
            check_momentum("CyclicLR", optimizer)
        self.step_size_up, self.step_size_down = step_size_up, down
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn, self.scale_mode = scale_fn, scale_mode
        self.max_lrs = self._per_group("max_lr", max_lr)
        self.base_momentums = self._per_group("base_momentum", base_momentum)
        self.max_momentums = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            self._set_rates(self._per_group("base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def state_dict(self) -> dict[str, Any]:
        """As for any scheduler, but without `scale_fn`."""
        return {key: value for key, value in super().state_dict().items() if key != "_scale_fn"}

    def _go_to(self, epoch: int | None) -> None:
        super()._go_to(epoch)
        if self.cycle_momentum:
            set_momenta(self.optimizer, self._between(self.max_momentums, self.base_momentums))

    def _between(self, starts: list[float], peaks: list[float]) -> list[float]:
        up, down = self.step_size_up, self.step_size_down
        cycles, step = divmod(self.last_epoch, up + down)
        height = step / up if step <= up else 1 - (step - up) / down
        if self._scale_fn is not None:
            height *= self._scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return [start + (peak - start) * height for start, peak in zip(starts, peaks, strict=True)]
