"""Schedules given by the caller's own functions of the epoch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from proa.optim._optimizer import Optimizer
from proa.optim.lr_scheduler._scheduler import LRScheduler

Factor = Callable[[int], float]


class _ByFunctions(LRScheduler):
    """A state dict holds no code: only the attributes of those functions that are objects."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[Factor] = self._per_group("lr_lambda", lr_lambda)
        self._require(all(map(callable, self.lr_lambdas)), "lr_lambda", "callable", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        pairs = zip(rates, self._one_each("lr_lambda", self.lr_lambdas), strict=True)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        attributes = [
            None if inspect.isroutine(factor) else dict(getattr(factor, "__dict__", {}))
            for factor in self.lr_lambdas
        ]
        return {**super().state_dict(), "lr_lambdas": attributes}

    def _load(self, state: Mapping[str, Any]) -> None:
        for factor, attributes in zip(self.lr_lambdas, state.get("lr_lambdas", ()), strict=False):
            if attributes:
                vars(factor).update(attributes)
        super()._load({**state, "lr_lambdas": self.lr_lambdas})


class LambdaLR(_ByFunctions):
    """Sets the rate to the initial one times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_ByFunctions):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch after the first."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._is_initial else self._scaled(self._rates())
