"""Stochastic gradient descent."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import zeros, zeros_like
from proa.nn._arguments import refuse
from proa.optim._optimizer import Group, Params, State
from proa.optim._recordable import Number, RecordableOptimizer, Update
from proa.rules.dtypes import float64


class SGD(RecordableOptimizer):
    """Gradient descent, with optional momentum (Sutskever et al., 2013) and weight decay.

    `foreach` and `fused` are hints to PyTorch, which change no result.
    """

    _buffers = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        refuse("SGD", differentiable=group["differentiable"])
        self._check_not_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError(
                "SGD: nesterov needs a momentum and no dampening, but they are "
                f"{group['momentum']} and {group['dampening']}"
            )

    def _switches(self, group: Group) -> tuple[bool, ...]:
        keys = ("maximize", "weight_decay", "momentum", "dampening", "nesterov")
        return tuple([bool(group[key]) for key in keys])

    def _complete_state(self, group: Group, param: Tensor) -> None:
        if group["momentum"] and self.state[param].get("momentum_buffer") is None:
            self.state[param]["momentum_buffer"] = zeros_like(param)
            if group["dampening"]:
                # The first gradient alone is not dampened, which takes a count of the steps.
                self.state[param]["step"] = zeros((), dtype=float64, device=param.device)

    def _updater(self, index: int) -> Update:
        maximize, decays, has_momentum, dampens, nesterov = self._switches(self.param_groups[index])
        lr = self._number(index, "lr")
        weight_decay = self._number(index, "weight_decay") if decays else 0
        momentum = self._number(index, "momentum") if has_momentum else 0
        dampening = self._number(index, "dampening") if dampens else 0

        def share_of_grad(state: State) -> Number:
            if "step" not in state:
                return 1 - dampening
            step: Tensor = state["step"]
            share = 1 - dampening * step.sign()
            step += 1
            return share

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            if maximize:
                grad = -grad
            if decays:
                grad = ops.blend(grad, param, 1, weight_decay)
            if has_momentum:
                velocity = state["momentum_buffer"]
                ops.blend_(velocity, grad, momentum, share_of_grad(state))
                grad = ops.blend(grad, velocity, 1, momentum) if nesterov else velocity
            ops.blend_(param, grad, 1, -lr)

        return update
