"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from proa._C import Tensor
from proa.nn import functional as F
from proa.nn._arguments import IntPerAxis, check_named_padding, per_axis
from proa.nn._layers import new_parameter, reset_affine
from proa.nn._module import Module
from proa.nn._parameter import Parameter
from proa.nn.functional._convolution import Sizes, check_ranks, convolve, named_sides
from proa.rules.dtypes import DType

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _rank: ClassVar[int]
    transposed: ClassVar[bool]
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis,
        stride: IntPerAxis,
        dilation: IntPerAxis,
        groups: int,
        padding_mode: str,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if padding_mode not in modes:
            raise ValueError(f"{op}: padding_mode must be one of {modes}, but is {padding_mode!r}")
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{op}: {in_channels} input and {out_channels} output channels "
                f"cannot be split into {groups} groups"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._per_axis("kernel_size", kernel_size, 1)
        self.stride = self._per_axis("stride", stride, 1)
        self.dilation = self._per_axis("dilation", dilation, 1)
        self.output_padding = (0,) * self._rank
        self.groups = groups
        self.padding_mode = padding_mode

    def _per_axis(self, name: str, value: IntPerAxis, least: int) -> Sizes:
        return per_axis(type(self).__name__, name, value, self._rank, least)

    def _create(self, channels: Sizes, bias: bool, device: Any, dtype: DType | None) -> None:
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
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        for name, default in usual.items():
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        text += ", bias=False" if self.bias is None else ""
        return text + (
            "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        )


class _Conv(_ConvNd):
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis,
        stride: IntPerAxis = 1,
        padding: IntPerAxis | str = 0,
        dilation: IntPerAxis = 1,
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
            check_named_padding(type(self).__name__, padding, self.stride)
        else:
            padding = self._per_axis("padding", padding, 0)
        self.padding = padding
        self._create((out_channels, in_channels // groups), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call this with a weight of their own."""
        rank, padding = self._rank, self.padding
        if self.padding_mode != "zeros":
            check_ranks(type(self).__name__, rank, input, weight)
            if isinstance(padding, str):
                sides = named_sides(padding, self.kernel_size, self.dilation)
            else:
                sides = padding * 2
            last_first = [sides[i + far] for i in reversed(range(rank)) for far in (0, rank)]
            input, padding = F.pad(input, last_first, self.padding_mode), (0,)
        function = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
        return function(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """`functional.conv1d`, from ([batch,] in_channels, L) to ([batch,] out_channels, L')."""

    _rank = 1


class Conv2d(_Conv):
    """`functional.conv2d`, from ([batch,] in_channels, H, W) to ([batch,] out_channels, H', W')."""

    _rank = 2


class Conv3d(_Conv):
    """`functional.conv3d`, on volumes of ([batch,] in_channels, D, H, W)."""

    _rank = 3


class _ConvTranspose(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis,
        stride: IntPerAxis = 1,
        padding: IntPerAxis = 0,
        output_padding: IntPerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntPerAxis = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, padding_mode
        )
        self.padding = self._per_axis("padding", padding, 0)
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        self._create((in_channels, out_channels // groups), bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, of the image axes or of the whole result, overrules `output_padding`."""
        weight, bias, stride, dilation = self.weight, self.bias, self.stride, self.dilation
        if output_size is None:
            function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
            extra = self.output_padding
            return function(input, weight, bias, stride, self.padding, extra, self.groups, dilation)
        check_ranks(type(self).__name__, self._rank, input, weight)
        sides = self._sides_for(input, output_size)
        return convolve(True, input, weight, bias, stride, sides, dilation, self.groups)

    def _sides_for(self, input: Tensor, output_size: Sequence[int]) -> Sizes:
        op, axes = type(self).__name__, range(-self._rank, 0)
        if len(output_size) not in (self._rank, input.ndim):
            raise ValueError(
                f"{op}: output_size must have {self._rank} or {input.ndim} numbers, "
                f"but is {tuple(output_size)}"
            )
        near, stride = self._per_axis("padding", self.padding, 0), self.stride
        smallest = tuple(
            (input.shape[i] - 1) * stride[i]
            + self.dilation[i] * (self.kernel_size[i] - 1)
            + (1 - 2 * near[i])
            for i in axes
        )
        extra = [output_size[i] - smallest[i] for i in axes]
        # A symbolic size cannot be checked, and is taken as it comes.
        if any(isinstance(extra[i], int) and not 0 <= extra[i] < stride[i] for i in axes):
            largest = tuple(smallest[i] + stride[i] - 1 for i in axes)
            raise ValueError(
                f"{op}: input {tuple(input.shape)} can give sizes from {smallest} "
                f"to {largest}, but output_size is {tuple(output_size)}"
            )
        return near + tuple(near[i] - extra[i] for i in axes)


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d`, which spreads a signal out by `stride`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`functional.conv_transpose2d`, which spreads an image out by `stride`."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d`, which spreads a volume out by `stride`."""

    _rank = 3
