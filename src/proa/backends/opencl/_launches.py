"""What a workload is made of: launches of kernels, with their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from proa.backends.opencl._device import ClDevice
from proa.backends.opencl._handles import ClTensorHandle
from proa.ir import OpDesc


class Local(NamedTuple):
    """A `local` pointer, to this many bytes for each work-group."""

    nbytes: int


class Status(NamedTuple):
    """Stands where the kernel lists `STATUS` among its parameters.

    If the kernel runs `FAULT(a, b, c)`, the run raises `explain(a, b, c)`, to whose message the
    op's name and line are added. Later kernels still run, so it must go on with harmless values.
    """

    explain: Callable[[int, int, int], Exception]
    suspects: Sequence[OpDesc] = ()  # where only some of a workload's ops can be at fault


# A handle points at the start of its memory, whatever its offset, and None is a null pointer.
# An int is an `int`, a float a `float`, and a NumPy scalar has its own type.
Argument: TypeAlias = ClTensorHandle | Local | Status | np.generic | int | float | None


@dataclass(slots=True)
class Launch:
    """One kernel, on `global_size` work-items, rounded up to whole groups of `local_size`.

    A launch on no work-items is left out. Equal sources are built once.
    """

    source: str
    name: str
    arguments: Sequence[Argument]
    global_size: Sequence[int]
    local_size: Sequence[int]
    # Whether it also works in groups of a half or a quarter (and so on) along the first dimension.
    may_shrink: bool = False
    # Whether all that `source` defines has a name of its own, so that it can share a program.
    shares_program: bool = False

    @property
    def handles(self) -> list[ClTensorHandle]:
        return [argument for argument in self.arguments if isinstance(argument, ClTensorHandle)]

    @property
    def local_bytes(self) -> int:
        return sum([argument.nbytes for argument in self.arguments if isinstance(argument, Local)])

    def exceeds_limits(self, device: ClDevice) -> bool:
        """Those of the device. A kernel's own may be lower, and are known once it is built."""
        axes = zip(self.local_size, device.max_group_shape, strict=False)
        too_many = math.prod(self.local_size) > device.max_group_size or any(a > b for a, b in axes)
        return self.local_bytes > device.local_bytes or (too_many and not self.may_shrink)
