"""Adagrad, and the two methods that make it forget old gradients."""

from __future__ import annotations

from typing import ClassVar

from proa import _C_ops as ops
from proa._C import Tensor
from proa.nn._arguments import check_fraction
from proa.optim._adaptive import AdaptiveOptimizer, Average
from proa.optim._optimizer import Group, Params, State
from proa.optim._recordable import Number, Update


class Adagrad(AdaptiveOptimizer):
    """Steps by the gradient over the root of the sum of its squares (Duchi et al., 2011)."""

    _buffers = ("sum",)
    _not_negative = ("lr_decay", "initial_accumulator_value")

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _first_state(self, group: Group, param: Tensor) -> State:
        state = super()._first_state(group, param)
        state["sum"].fill_(group["initial_accumulator_value"])
        return state

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        lr_decay = self._number(index, "lr_decay")

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            total = ops.blend_square_(state["sum"], grad, 1, 1)
            ops.descend_(param, grad, total, 1, eps, lr / (1 + (state["step"] - 1) * lr_decay))

        return update


class RMSprop(AdaptiveOptimizer):
    """Steps by the gradient over its running size (Tieleman and Hinton, 2012).

    `centered` takes the gradient's running deviation as that size (Graves, 2013).
    """

    _buffers = ("square_avg", "momentum_buffer", "grad_avg")
    _optional: ClassVar = {"momentum_buffer": "momentum", "grad_avg": "centered"}
    _not_negative = ("alpha", "momentum")

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        group = self.param_groups[index]
        average = Average(self._number(index, "alpha"))
        momentum = self._number(index, "momentum") if group["momentum"] else None

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            square = average.update_square(state["square_avg"], grad)
            if group["centered"]:
                square = square - average.update(state["grad_avg"], grad).square()
            if momentum is None:
                ops.descend_(param, grad, square, 1, eps, lr)
            else:
                change = grad / (square.sqrt() + eps)
                ops.blend_(param, ops.blend_(state["momentum_buffer"], change, momentum, 1), 1, -lr)

        return update


class Adadelta(AdaptiveOptimizer):
    """Scales the gradient by the running size of the steps over its own (Zeiler, 2012)."""

    _buffers = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: Number = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "capturable": capturable,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        check_fraction("Adadelta", "rho", group["rho"])

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        average = Average(self._number(index, "rho"))

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            size = (average.update_square(state["square_avg"], grad) + eps).sqrt()
            change = (state["acc_delta"] + eps).sqrt() / size * grad
            average.update_square(state["acc_delta"], change)
            ops.blend_(param, change, 1, -lr)

        return update
