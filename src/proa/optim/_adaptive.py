"""The frame of the optimizers that scale each element's step by its earlier gradients."""

from __future__ import annotations

from typing import ClassVar

from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd import _recorder
from proa.functions import zeros, zeros_like
from proa.nn._arguments import refuse
from proa.optim._optimizer import Group, State
from proa.optim._recordable import Number, RecordableOptimizer, Update
from proa.rules.dtypes import float64


class AdaptiveOptimizer(RecordableOptimizer):
    """Sees to `maximize`, weight decay and the count of steps. A subclass gives the `_rule`."""

    _optional: ClassVar[dict[str, str]] = {}
    """Those of `_buffers` that are kept only under a setting, each with that setting."""

    _not_negative: ClassVar[tuple[str, ...]] = ()
    """The settings, beyond the common ones, that must not be negative."""

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        """The step for a parameter of group `index`, whose state already counts this step."""
        raise NotImplementedError

    def _first_state(self, group: Group, param: Tensor) -> State:
        buffers = {key: zeros_like(param) for key in self._buffers if key not in self._optional}
        return {"step": zeros((), dtype=float64, device=param.device), **buffers}

    def _betas(self, index: int) -> tuple[Number, Number]:
        return (
            _recorder.scalar(lambda: self.param_groups[index]["betas"][0]),
            _recorder.scalar(lambda: self.param_groups[index]["betas"][1]),
        )

    def _check_settings(self, group: Group) -> None:
        name = type(self).__name__
        refuse(name, differentiable=group["differentiable"])
        self._check_not_negative(group, "lr", "eps", "weight_decay", *self._not_negative)
        if "betas" in self.defaults:
            betas = group["betas"]
            if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
                raise ValueError(f"{name}: betas must be two numbers in [0, 1), but are {betas}")

    def _restored(self, param: Tensor, saved: State) -> State:
        needed = {*self._counters, *self._buffers} - self._optional.keys()
        if saved and (missing := sorted(needed - set(saved))):
            raise ValueError(f"{type(self).__name__}.load_state_dict: the state lacks {missing}")
        return super()._restored(param, saved)

    def _switches(self, group: Group) -> tuple[bool, ...]:
        keys = ("maximize", "weight_decay", "decoupled_weight_decay", *self._optional.values())
        return tuple([bool(group.get(key)) for key in keys])

    def _complete_state(self, group: Group, param: Tensor) -> None:
        state = self.state[param]
        if "step" not in state:
            state.update(self._first_state(group, param))
        for key, setting in self._optional.items():
            if group[setting] and key not in state:
                state[key] = zeros_like(param)

    def _updater(self, index: int) -> Update:
        maximize, decays, decoupled, *_ = self._switches(self.param_groups[index])
        lr = self._number(index, "lr")
        eps = self._number(index, "eps")
        weight_decay = self._number(index, "weight_decay") if decays else 0
        rule = self._rule(index, lr, eps)

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            if maximize:
                grad = -grad
            if decays and decoupled:
                param *= 1 - lr * weight_decay
            elif decays:
                grad = ops.blend(grad, param, 1, weight_decay)
            ops.add_(state["step"], 1)
            rule(param, grad, state)

        return update


class Average:
    """A running mean, of which each update keeps the share `kept`. Updates are in place."""

    def __init__(self, kept: Number) -> None:
        self._kept, self._added = kept, 1 - kept

    def update(self, mean: Tensor, value: Tensor) -> Tensor:
        return ops.blend_(mean, value, self._kept, self._added)

    def update_square(self, mean: Tensor, value: Tensor) -> Tensor:
        return ops.blend_square_(mean, value, self._kept, self._added)

    def weight(self, step: Tensor) -> Tensor:
        """The factor by which a mean that started from zero falls short after `step` updates."""
        return 1 - self._kept**step
