"""A schedule that follows a measurement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._scheduler import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` epochs.

    To improve is to beat the best so far by `threshold`: a share of it ("rel") or an amount
    ("abs"). The `cooldown` epochs after a cut are not counted. A cut stops at `min_lr`, and is
    left out if it is no more than `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor", "less than 1", factor)
        self._require(mode in ("min", "max"), "mode", "'min' or 'max'", mode)
        known = threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode", "'rel' or 'abs'", threshold_mode)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs: list[float] = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes this epoch's value of the metric."""
        self._refuse_recording("step")
        value, rates = float(metrics), self._rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            rates = self._cut(rates)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _cut(self, rates: list[float]) -> list[float]:
        if len(self.min_lrs) != len(rates) and self.default_min_lr is not None:  # a new group
            self.min_lrs = [self.default_min_lr] * len(rates)
        floors = self._one_each("min_lr", self.min_lrs)
        cuts = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors, strict=True)]
        return [new if old - new > self.eps else old for old, new in zip(rates, cuts, strict=True)]
