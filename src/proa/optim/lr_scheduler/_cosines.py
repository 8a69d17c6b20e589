"""Schedules that follow a cosine (Loshchilov and Hutter, 2017)."""

from __future__ import annotations

import math

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._scheduler import LRScheduler


def descent(progress: float) -> float:
    """Falls smoothly from 1 to 0 as `progress` goes from 0 to 1, and then rises again."""
    return math.cos(math.pi * progress / 2) ** 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` in `T_max` epochs, and back up in as many.

    Each step scales the current rate's excess over `eta_min`, so other changes to it compound.
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "T_max", "positive", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, least = self.last_epoch, self.eta_min
        if self._is_initial:
            return self._rates()
        height = descent(epoch / self.T_max)
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # at the bottom, with no excess to scale
            pairs = zip(self._rates(), self._one_each("base_lrs", self.base_lrs), strict=True)
            return [rate + (base - least) * height for rate, base in pairs]
        ratio = height / descent((epoch - 1) / self.T_max)
        return [least + (rate - least) * ratio for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        height = descent(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Descends to `eta_min` again and again: in `T_0` epochs, then `T_mult` times more each time.

    `step` also takes a fractional epoch, to be called after each batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._require(value >= 1 and value % 1 == 0, name, "a positive integer", value)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_cur, self.T_i = self._place(max(last_epoch, 0))
        if last_epoch == -1:
            self.T_cur = -1
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = descent(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        self._refuse_recording("step")
        if epoch is None:
            self.T_cur += 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
            self._go_to(None)
        else:
            self._require(0 <= epoch < math.inf, "epoch", "finite and at least 0", epoch)
            self.T_cur, self.T_i = self._place(epoch)
            self._go_to(math.floor(epoch))

    def _rewind(self) -> None:
        super()._rewind()
        self.T_cur -= 1

    def _restart(self) -> None:
        self.step(0)

    def _place(self, epoch: float) -> tuple[float, int]:
        """How far `epoch` is into its descent, and that descent's length."""
        length = self.T_0
        while self.T_mult > 1 and epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        return epoch % length, length
