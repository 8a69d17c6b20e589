"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._plateau import ReduceLROnPlateau
from proa.optim.lr_scheduler._scheduler import LRScheduler


class _Combination(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        self._schedulers = list(schedulers)
        self._require(bool(self._schedulers), "schedulers", "one or more", schedulers)
        for part in self._schedulers:
            if not isinstance(part, LRScheduler):
                raise TypeError(f"{name}: expected schedulers, not a {type(part).__name__}")
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError(f"{name}: ReduceLROnPlateau needs a metric, so step it by itself")
        self._attach(self._schedulers[0].optimizer if optimizer is None else optimizer)
        if any(part.optimizer is not self.optimizer for part in self._schedulers):
            raise ValueError(f"{name}: the schedulers must all be of the same optimizer")

    def step(self, epoch: None = None) -> None:  # type: ignore[override]
        """Moves on by one epoch."""
        self._refuse_recording("step")
        self._require(epoch is None, "epoch", "left out", epoch)
        self._advance()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._schedulers]
        return {**super().state_dict(), "_schedulers": parts}

    def _advance(self) -> None:
        raise NotImplementedError

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        saved = state.get("_schedulers", ())
        if len(saved) != len(self._schedulers):
            raise ValueError(
                f"{type(self).__name__}.load_state_dict: the state has {len(saved)} schedulers, "
                f"not {len(self._schedulers)}"
            )
        for part, its_state in zip(self._schedulers, saved, strict=True):
            part._check_state(its_state)

    def _load(self, state: Mapping[str, Any]) -> None:
        for part, its_state in zip(self._schedulers, state["_schedulers"], strict=True):
            part.load_state_dict(its_state)
        super()._load({**state, "_schedulers": self._schedulers})

    def _reset_rates(self) -> None:
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])


class SequentialLR(_Combination):
    """Runs the schedulers in turn. At each of `milestones` the next starts from its epoch 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        count = len(self._schedulers) - 1
        fits = len(milestones) == count and list(milestones) == sorted(milestones)
        self._require(fits, "milestones", f"{count} epochs in rising order", milestones)
        self._milestones = list(milestones)
        # Each part has taken its first step on the rates, but only the first one's is due.
        self._reset_rates()
        for part in self._schedulers:
            part._rewind()
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._schedulers[0]._initial_step()
        if self.last_epoch == 0 and 0 in self._milestones:
            self._current()._restart()
        self._last_lr = self._rates()

    def _rewind(self) -> None:
        super()._rewind()
        self._schedulers[0]._rewind()

    def _restart(self) -> None:
        self.last_epoch = 0
        self._current()._restart()

    def _advance(self) -> None:
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._current()._restart()
        else:
            self._current().step()

    def _current(self) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]


class ChainedScheduler(_Combination):
    """Steps all the schedulers each epoch, so that their effects compound."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)

    def _initial_step(self) -> None:
        for part in self._schedulers:
            part._initial_step()

    def _rewind(self) -> None:
        for part in self._schedulers:
            part._rewind()

    def _restart(self) -> None:
        self._reset_rates()
        self._initial_step()

    def _advance(self) -> None:
        for part in self._schedulers:
            part.step()
