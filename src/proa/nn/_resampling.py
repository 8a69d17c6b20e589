"""Layers that resize an image or rearrange its elements."""

from __future__ import annotations

from collections.abc import Sequence

from proa._C import Tensor
from proa.nn import functional as F
from proa.nn._arguments import IntPerAxis
from proa.nn._module import Module

_Factors = float | Sequence[float]


class Upsample(Module):
    """`functional.interpolate`."""

    def __init__(
        self,
        size: IntPerAxis | None = None,
        scale_factor: _Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor: _Factors | None = None
        if isinstance(scale_factor, Sequence):
            self.scale_factor = tuple(map(float, scale_factor))
        elif scale_factor is not None:
            self.scale_factor = float(scale_factor)
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        placement = (self.align_corners, self.recompute_scale_factor)
        return F.interpolate(input, self.size, self.scale_factor, self.mode, *placement)

    def extra_repr(self) -> str:
        target = "size" if self.scale_factor is None else "scale_factor"
        return f"{target}={getattr(self, target)!r}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(
        self, size: IntPerAxis | None = None, scale_factor: _Factors | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with the corners aligned."""

    def __init__(
        self, size: IntPerAxis | None = None, scale_factor: _Factors | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(Module):
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return f"upscale_factor={self.upscale_factor}"


class PixelUnshuffle(Module):
    """From (..., C, H * r, W * r) to (..., C * r * r, H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return f"downscale_factor={self.downscale_factor}"


class _Sliding(Module):
    def __init__(
        self,
        kernel_size: IntPerAxis,
        dilation: IntPerAxis = 1,
        padding: IntPerAxis = 0,
        stride: IntPerAxis = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def extra_repr(self) -> str:
        names = ("kernel_size", "dilation", "padding", "stride")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class Unfold(_Sliding):
    """The sliding patches of ([batch,] C, H, W), as ([batch,] C * patch size, patches)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Sliding):
    """The adjoint of `Unfold`: puts the patches back, and sums them where they overlap."""

    def __init__(
        self,
        output_size: IntPerAxis,
        kernel_size: IntPerAxis,
        dilation: IntPerAxis = 1,
        padding: IntPerAxis = 0,
        stride: IntPerAxis = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.dilation, self.padding, self.stride)
        return F.fold(input, self.output_size, *geometry)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
