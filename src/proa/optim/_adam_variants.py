"""Adamax, NAdam and RAdam."""

from __future__ import annotations

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions import ones
from proa.optim._adaptive import AdaptiveOptimizer, Average
from proa.optim._optimizer import Group, Params, State
from proa.optim._recordable import Number, Update
from proa.rules.dtypes import float64


class Adamax(AdaptiveOptimizer):
    """Adam with a fading maximum as the gradient's size (Kingma and Ba, 2015, section 7)."""

    _buffers = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        beta1, beta2 = self._betas(index)
        first = Average(beta1)

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            mean, size = first.update(state["exp_avg"], grad), state["exp_inf"]
            size.copy_(ops.maximum(size * beta2, grad.abs() + eps))
            param -= mean / size * (lr / first.weight(state["step"]))

        return update


class NAdam(AdaptiveOptimizer):
    """Adam with Nesterov's momentum, which rises from half of `betas[0]` (Dozat, 2016)."""

    _buffers = ("exp_avg", "exp_avg_sq")
    _counters = ("step", "mu_product")
    _not_negative = ("momentum_decay",)

    def __init__(
        self,
        params: Params,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _first_state(self, group: Group, param: Tensor) -> State:
        return {
            **super()._first_state(group, param),
            "mu_product": ones((), dtype=float64, device=param.device),
        }

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        beta1, beta2 = self._betas(index)
        first, second = Average(beta1), Average(beta2)
        decay = self._number(index, "momentum_decay")

        def momentum(step: Tensor) -> Tensor:
            return (1 - 0.5 * 0.96 ** (step * decay)) * beta1

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            step = state["step"]
            mean = first.update(state["exp_avg"], grad)
            square = second.update_square(state["exp_avg_sq"], grad)
            now, ahead = momentum(step), momentum(step + 1)
            product = state["mu_product"].mul_(now)
            blend = ops.blend(grad, mean, (1 - now) / (1 - product), ahead / (1 - product * ahead))
            ops.descend_(param, blend, square, second.weight(step).rsqrt(), eps, lr)

        return update


class RAdam(AdaptiveOptimizer):
    """Adam that trusts the gradient's size only as far as it has samples (Liu et al., 2020)."""

    _buffers = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        beta1, beta2 = self._betas(index)
        first, second = Average(beta1), Average(beta2)
        most = 2 / (1 - beta2) - 1

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            step = state["step"]
            mean = first.update(state["exp_avg"], grad)
            square = second.update_square(state["exp_avg_sq"], grad)
            weight = second.weight(step)
            samples = most - 2 * step * (1 - weight) / weight
            trust = (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples)
            # With too few samples the root is not finite, and the step is plain momentum.
            scale = ops.where(samples > 5, (trust * weight).sqrt() / (square.sqrt() + eps), 1)
            param -= mean * scale * (lr / first.weight(step))

        return update
