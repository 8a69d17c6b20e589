"""Adam and AdamW."""

from __future__ import annotations

from typing import ClassVar

from proa import _C_ops as ops
from proa._C import Tensor
from proa.optim._adaptive import AdaptiveOptimizer, Average
from proa.optim._optimizer import Params, State
from proa.optim._recordable import Number, Update


class Adam(AdaptiveOptimizer):
    """Steps by the gradient's running mean over its running size (Kingma and Ba, 2015).

    `amsgrad` divides by the largest size so far (Reddi et al., 2018). `foreach`, `capturable` and
    `fused` are hints to PyTorch, which change no result.
    """

    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    _optional: ClassVar = {"max_exp_avg_sq": "amsgrad"}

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

    def _rule(self, index: int, lr: Number, eps: Number) -> Update:
        amsgrad = self.param_groups[index]["amsgrad"]
        first, second = map(Average, self._betas(index))

        def update(param: Tensor, grad: Tensor, state: State) -> None:
            mean = first.update(state["exp_avg"], grad)
            square = second.update_square(state["exp_avg_sq"], grad)
            if amsgrad:
                largest = state["max_exp_avg_sq"]
                square = largest.copy_(ops.maximum(largest, square))
            scale, rate = second.weight(state["step"]).rsqrt(), lr / first.weight(state["step"])
            ops.descend_(param, mean, square, scale, eps, rate)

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
