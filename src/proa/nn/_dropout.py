"""The dropout layer."""

from __future__ import annotations

from proa._C import Tensor
from proa.nn import functional as F
from proa.nn._arguments import check_fraction
from proa.nn._module import Module


class Dropout(Module):
    """`functional.dropout` while training, and the identity after `eval()`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_fraction("Dropout", "p", p)
        self.p = p
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"
