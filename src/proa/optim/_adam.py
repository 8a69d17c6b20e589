"""Adam and AdamW."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd import _recorder
from proa.functions import zeros, zeros_like
from proa.nn._arguments import refuse
from proa.optim._optimizer import Group, Params, State
from proa.optim._recordable import Number, RecordableOptimizer, Update
from proa.rules.dtypes import float64


class Adam(RecordableOptimizer):
    """Steps by the gradient's running mean over its running size (Kingma and Ba, 2015).

    `amsgrad` divides by the largest size so far (Reddi et al., 2018). `foreach`, `capturable` and
    `fused` are hints to PyTorch, which change no result.
    """

    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        name = type(self).__name__
        refuse(name, differentiable=group["differentiable"])
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        betas = group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), but are {betas}")

    def _restored(self, param: Tensor, saved: State) -> State:
        if saved and (missing := sorted({"step", "exp_avg", "exp_avg_sq"} - set(saved))):
            raise ValueError(f"{type(self).__name__}.load_state_dict: the state lacks {missing}")
        return super()._restored(param, saved)

    def _switches(self, group: Group) -> tuple[bool, ...]:
        keys = ("maximize", "weight_decay", "decoupled_weight_decay", "amsgrad")
        return tuple([bool(group[key]) for key in keys])

    def _complete_state(self, group: Group, param: Tensor) -> None:
        state = self.state[param]
        if "step" not in state:
            state["step"] = zeros((), dtype=float64)
            state["exp_avg"] = zeros_like(param)
            state["exp_avg_sq"] = zeros_like(param)
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zeros_like(param)

    def _updater(self, index: int) -> Update:
        maximize, decays, decoupled, amsgrad = self._switches(self.param_groups[index])
        lr = self._number(index, "lr")
        eps = self._number(index, "eps")
        weight_decay = self._number(index, "weight_decay") if decays else 0
        beta1 = _recorder.scalar(lambda: self.param_groups[index]["betas"][0])
        beta2 = _recorder.scalar(lambda: self.param_groups[index]["betas"][1])
        share1, share2 = 1 - beta1, 1 - beta2

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            if maximize:
                grad = -grad
            if decays and decoupled:
                param *= 1 - lr * weight_decay
            elif decays:
                grad = grad + param * weight_decay
            step = ops.add_(state["step"], 1)
            mean = ops.add_(state["exp_avg"].mul_(beta1), grad * share1)
            square = ops.add_(state["exp_avg_sq"].mul_(beta2), grad * share2 * grad)
            if amsgrad:
                largest = state["max_exp_avg_sq"]
                square = largest.copy_(ops.maximum(largest, square))
            # Both averages start from zero, and so fall short by the factor 1 - beta**step.
            size = square.sqrt() * (1 - beta2**step).rsqrt() + eps
            param -= mean / size * (lr / (1 - beta1**step))

        return update


class AdamW(Adam):
    """Adam whose weight decay bypasses the averages (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )
