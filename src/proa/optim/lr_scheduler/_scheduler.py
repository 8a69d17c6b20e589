"""What all schedulers share."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from proa._C import Tensor
from proa.autograd import _recorder
from proa.optim._optimizer import Optimizer

T = TypeVar("T")


class LRScheduler:
    """The base class. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    Construction takes the first step, to `last_epoch + 1`. A `last_epoch` other than -1 resumes on
    an optimizer whose state was saved under a scheduler.
    """

    # PyTorch's names, which subclasses read and saved states hold.
    _is_initial = False
    _get_lr_called_within_step = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but "
                    f"group {number} of the optimizer has no initial_lr"
                )
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def get_lr(self) -> list[float]:
        """Each group's rate at `last_epoch`, for `step` to set. Read rates with `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def get_last_lr(self) -> list[float]:
        """The rate that was last set for each group."""
        return _recorder.constant(lambda: list(self._last_lr))

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one epoch, or to `epoch`. Call it after the optimizer's step."""
        self._refuse_recording("step")
        self._go_to(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer, whose own state holds the current rates."""
        return {key: copy.copy(value) for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave. If it does not fit, nothing is changed."""
        self._refuse_recording("load_state_dict")
        self._check_state(state_dict)
        self._load(state_dict)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        where = f"{type(self).__name__}.load_state_dict"
        if not isinstance(state, Mapping) or not {"last_epoch", "_last_lr"} & state.keys():
            raise ValueError(f"{where}: expected the state dict of a scheduler")
        groups = len(self.optimizer.param_groups)
        if (saved := len(state.get("_last_lr", range(groups)))) != groups:
            raise ValueError(f"{where}: the state has {saved} groups, but the optimizer {groups}")

    def _load(self, state: Mapping[str, Any]) -> None:
        vars(self).update({key: copy.copy(value) for key, value in state.items()})

    def _attach(self, optimizer: Optimizer) -> None:
        self._refuse_recording("__init__")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an Optimizer, not {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _refuse_recording(self, method: str) -> None:
        if recorder := _recorder.active():
            recorder.refuse(
                f"{type(self).__name__}.{method}() would run only once, during capture; call it "
                "outside the compiled function, which picks up each new rate by itself"
            )

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rewind(self) -> None:
        """Takes back the step of the constructor, but for its effect on the rates."""
        self.last_epoch -= 1

    def _restart(self) -> None:
        """Takes over the optimizer at this schedule's epoch 0."""
        self._go_to(0)

    def _go_to(self, epoch: int | None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, for a schedule whose `get_lr` builds on the current ones."""
        return self.get_lr()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        for group, rate in zip(groups, self._one_each("lr", rates), strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)  # a program reads this very tensor
            else:
                group["lr"] = float(rate)
        self._last_lr = self._rates()

    def _per_group(self, name: str, given: T | Sequence[T]) -> list[T]:
        """One value for all groups, or a list with one for each."""
        if isinstance(given, Sequence):
            return self._one_each(name, given)
        return [given] * len(self.optimizer.param_groups)

    def _one_each(self, name: str, given: Sequence[T]) -> list[T]:
        count = len(self.optimizer.param_groups)
        if len(given) != count:
            raise ValueError(
                f"{type(self).__name__}: the optimizer has {count} groups, "
                f"but there are {len(given)} values of {name}"
            )
        return list(given)

    def _require(self, holds: bool, name: str, rule: str, value: object) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {rule}, but is {value!r}")
