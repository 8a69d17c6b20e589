"""The modes of `functional.pad`, as modules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from proa._C import Tensor
from proa.nn import functional as F
from proa.nn._module import Module


class _Pad(Module):
    """`padding` is one amount for every side, or (before, after) pairs from the last dim back."""

    _mode: ClassVar[str] = "constant"
    _rank: ClassVar[int]
    value = 0.0

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        sides = 2 * self._rank
        self.padding = tuple(padding) if isinstance(padding, Iterable) else (padding,) * sides

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _rank = 3


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension with a mirror image."""

    _mode, _rank = "reflect", 1


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with a mirror image."""

    _mode, _rank = "reflect", 2


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with a mirror image."""

    _mode, _rank = "reflect", 3


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the edge."""

    _mode, _rank = "replicate", 1


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the edge."""

    _mode, _rank = "replicate", 2


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the edge."""

    _mode, _rank = "replicate", 3


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping round."""

    _mode, _rank = "circular", 1


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping round."""

    _mode, _rank = "circular", 2


class CircularPad3d(_Pad):
    """Pads the last three dimensions by wrapping round."""

    _mode, _rank = "circular", 3
