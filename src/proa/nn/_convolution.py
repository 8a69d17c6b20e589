"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from proa._C import Tensor
from proa.nn import functional as F
from proa.nn._arguments import IntOrPair, Pair, check_named_padding, pair, refuse
from proa.nn._layers import new_parameter, reset_affine
from proa.nn._module import Module
from proa.nn._parameter import Parameter
from proa.nn.functional._convolution import check_ranks
from proa.rules.dtypes import DType


class _Convolution(Module):
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair,
        dilation: IntOrPair,
        groups: int,
        padding_mode: str,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        refuse(op, padding_mode=padding_mode != "zeros")
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{op}: {in_channels} input and {out_channels} output channels "
                f"cannot be split into {groups} groups"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = pair(op, "kernel_size", kernel_size, 1)
        self.stride = pair(op, "stride", stride, 1)
        self.dilation = pair(op, "dilation", dilation, 1)
        self.groups = groups
        self.padding_mode = padding_mode

    def _create(self, channels: Pair, bias: bool, device: Any, dtype: DType | None) -> None:
        self.weight = new_parameter(channels + self.kernel_size, device, dtype)
        self.register_parameter(
            "bias", new_parameter((self.out_channels,), device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, "
        text += f"kernel_size={self.kernel_size}, stride={self.stride}"
        usual = {"padding": (0, 0), "dilation": (1, 1), "output_padding": (0, 0), "groups": 1}
        for name, default in usual.items():
            if getattr(self, name, default) != default:
                text += f", {name}={getattr(self, name)}"
        return text + (", bias=False" if self.bias is None else "")


class Conv2d(_Convolution):
    """`functional.conv2d`, from ([batch,] in_channels, H, W) to ([batch,] out_channels, H', W')."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair | str = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, padding_mode
        )
        if isinstance(padding, str):
            check_named_padding("Conv2d", padding, self.stride)
        else:
            padding = pair("Conv2d", "padding", padding, 0)
        self.padding = padding
        self._create((out_channels, in_channels // groups), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class ConvTranspose2d(_Convolution):
    """`functional.conv_transpose2d`, which spreads an image out by `stride`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        output_padding: IntOrPair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrPair = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, padding_mode
        )
        self.padding = pair("ConvTranspose2d", "padding", padding, 0)
        self.output_padding = pair("ConvTranspose2d", "output_padding", output_padding, 0)
        self._create((in_channels, out_channels // groups), bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, a (height, width) or a whole shape, overrules `output_padding`."""
        extra = self.output_padding if output_size is None else self._extra(input, output_size)
        return F.conv_transpose2d(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )

    def _extra(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        check_ranks("ConvTranspose2d", input, self.weight)
        if len(output_size) not in (2, input.ndim):
            raise ValueError(
                f"ConvTranspose2d: output_size must have 2 or {input.ndim} numbers, "
                f"but is {tuple(output_size)}"
            )
        axes = (-2, -1)
        smallest = tuple(
            (input.shape[i] - 1) * self.stride[i]
            + self.dilation[i] * (self.kernel_size[i] - 1)
            + (1 - 2 * self.padding[i])
            for i in axes
        )
        extra = tuple(output_size[i] - smallest[i] for i in axes)
        if not all(0 <= extra[i] < self.stride[i] for i in axes):
            largest = tuple(smallest[i] + self.stride[i] - 1 for i in axes)
            raise ValueError(
                f"ConvTranspose2d: input {tuple(input.shape)} can give sizes from {smallest} "
                f"to {largest}, but output_size is {tuple(output_size)}"
            )
        return extra
