"""The one-cycle policy (Smith and Topin, 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._cosines import descent
from proa.optim.lr_scheduler._scheduler import LRScheduler


def check_momentum(scheduler: str, optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(
            f"{scheduler}: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
        )


def set_momenta(optimizer: Optimizer, momenta: Sequence[float]) -> None:
    for group, momentum in zip(optimizer.param_groups, momenta, strict=True):
        if "betas" in optimizer.defaults:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` over the share `pct_start` of the steps, then lowers it.

    It starts from `max_lr / div_factor`, and ends `final_div_factor` times below that;
    `three_phase` first returns to the start as fast as it rose. The momentum, or `betas[0]`, moves
    the other way. Step it after each batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or epochs and steps_per_epoch")
            self._require(epochs > 0, "epochs", "positive", epochs)
            total_steps = epochs * steps_per_epoch
        self._require(total_steps > 0, "the number of steps", "positive", total_steps)
        self._require(0 <= pct_start <= 1, "pct_start", "in [0, 1]", pct_start)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", "'cos' or 'linear'", anneal_strategy)
        if cycle_momentum:
            check_momentum("OneCycleLR", optimizer)
        self.total_steps, self.pct_start, self.three_phase = total_steps, pct_start, three_phase
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum

        peaks = self._per_group("max_lr", max_lr)
        settings = {
            "initial_lr": [peak / div_factor for peak in peaks],
            "max_lr": peaks,
            "min_lr": [peak / div_factor / final_div_factor for peak in peaks],
        }
        if cycle_momentum:
            settings["max_momentum"] = self._per_group("max_momentum", max_momentum)
            settings["base_momentum"] = self._per_group("base_momentum", base_momentum)
        if last_epoch == -1:
            for key, values in settings.items():
                for group, value in zip(optimizer.param_groups, values, strict=True):
                    group[key] = value
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._between("initial_lr", "max_lr", "min_lr")

    def _go_to(self, epoch: int | None) -> None:
        step = self.last_epoch + 1 if epoch is None else epoch
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: step {step} is past the last, {self.total_steps}")
        super()._go_to(epoch)
        if self.cycle_momentum:
            values = self._between("max_momentum", "base_momentum", "max_momentum")
            set_momenta(self.optimizer, values)

    def _between(self, first: str, peak: str, last: str) -> list[float]:
        """Each group's value now, on the way through its three settings of these names."""
        rise = self.pct_start * self.total_steps - 1
        turns = [(0.0, first), (rise, peak), (self.total_steps - 1, last)]
        if self.three_phase:
            turns.insert(2, (2 * rise, first))
        while len(turns) > 2 and self.last_epoch > turns[1][0]:
            del turns[0]
        (start, source), (end, target) = turns[:2]
        done = (self.last_epoch - start) / (end - start) if end != start else 1
        left = descent(done) if self.anneal_strategy == "cos" else 1 - done
        groups = self.optimizer.param_groups
        return [group[target] + (group[source] - group[target]) * left for group in groups]
