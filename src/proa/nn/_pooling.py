"""Pooling layers. Each is the function of that name in `nn.functional`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from proa._C import Tensor
from proa.nn._arguments import IntPerAxis
from proa.nn._module import Module
from proa.nn.functional import _windows
from proa.nn.functional._windows import OutputSize


class _Pool(Module):
    _rank: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]]

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _Sliding(_Pool):
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")

    def __init__(
        self, kernel_size: IntPerAxis, stride: IntPerAxis | None = None, padding: IntPerAxis = 0
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding


class _MaxPool(_Sliding):
    _shown = (*_Sliding._shown, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: IntPerAxis,
        stride: IntPerAxis | None = None,
        padding: IntPerAxis = 0,
        dilation: IntPerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return _windows.max_pool(self._rank, input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpool(_Sliding):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return _windows.max_unpool(self._rank, input, indices, *window, output_size)


class _AvgPool(_Sliding):
    def __init__(
        self,
        kernel_size: IntPerAxis,
        stride: IntPerAxis | None = None,
        padding: IntPerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return _windows.avg_pool(
            self._rank, input, *window, self.count_include_pad, self.divisor_override
        )


class _LPPool(_Pool):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: IntPerAxis,
        stride: IntPerAxis | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.ceil_mode)
        return _windows.lp_pool(self._rank, input, self.norm_type, *window)


class _AdaptiveAvgPool(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return _windows.adaptive_avg_pool(self._rank, input, self.output_size)


class _AdaptiveMaxPool(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return _windows.adaptive_max_pool(self._rank, input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    """The largest element of each window of ([batch,] channels, length)."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest element of each window of ([batch,] channels, H, W)."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The largest element of each window of ([batch,] channels, D, H, W)."""

    _rank = 3


class MaxUnpool1d(_MaxUnpool):
    """Puts maxima back at their indices in ([batch,] channels, length)."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts maxima back at their indices in ([batch,] channels, H, W)."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts maxima back at their indices in ([batch,] channels, D, H, W)."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of ([batch,] channels, length)."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of ([batch,] channels, H, W)."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of ([batch,] channels, D, H, W)."""

    _rank = 3


class LPPool1d(_LPPool):
    """The p-norm of each window of ([batch,] channels, length)."""

    _rank = 1


class LPPool2d(_LPPool):
    """The p-norm of each window of ([batch,] channels, H, W)."""

    _rank = 2


class LPPool3d(_LPPool):
    """The p-norm of each window of ([batch,] channels, D, H, W)."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows of ([batch,] channels, length)."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows of ([batch,] channels, H, W)."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows of ([batch,] channels, D, H, W)."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The largest elements of `output_size` windows of ([batch,] channels, length)."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The largest elements of `output_size` windows of ([batch,] channels, H, W)."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The largest elements of `output_size` windows of ([batch,] channels, D, H, W)."""

    _rank = 3
