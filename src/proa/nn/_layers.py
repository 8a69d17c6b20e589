"""Layers with weights, other than the convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from proa._C import Tensor
from proa.functions import empty
from proa.nn import functional as F
from proa.nn import init
from proa.nn._module import Module
from proa.nn._parameter import Parameter
from proa.rules.dtypes import DType


def new_parameter(shape: Sequence[int], device: Any, dtype: DType | None) -> Parameter:
    return Parameter(empty(tuple(shape), dtype=dtype, device=device))


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for linear maps: uniform within `1 / sqrt(fan_in)` of 0."""
    fan_in, _ = init._calculate_fan_in_and_fan_out(weight)
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


class Linear(Module):
    """`input @ weight.T + bias`, from (..., in_features) to (..., out_features)."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.register_parameter(
            "bias", new_parameter((out_features,), device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
