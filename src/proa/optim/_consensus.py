"""Keeps the ranks' line searches in step."""

from __future__ import annotations

import zlib
from typing import Any

from proa._C import Tensor
from proa.distributed._collective import activity
from proa.distributed._groups import ProcessGroup
from proa.distributed._tensors import gathering, spreading
from proa.functions import tensor
from proa.rules.dtypes import float64


class Consensus:
    """Ranks whose closures communicate must evaluate them equally often, and so decide alike.

    Where a closure does not, each method gives back what it is given.
    """

    def __init__(self) -> None:
        self._seen = activity.count
        self._group: ProcessGroup | None = None

    def loss(self, own: Any, gradient: Tensor) -> Any:
        """The mean of the ranks' losses, given what the closure has just computed."""
        group = activity.latest if activity.count != self._seen else None
        self._group = group if group and group.size() > 1 else None
        if self._group is None:
            return own
        checksum = zlib.crc32(gradient.cpu().numpy().data)
        gather = gathering("LBFGS's loss", self._group)
        losses, checksums = gather(tensor([float(own), checksum], dtype=float64)).T.tolist()
        self._seen = activity.count
        if len(set(checksums)) > 1:
            raise RuntimeError(
                "LBFGS: the closure communicates, but leaves the ranks with different gradients;"
                " every parameter of the optimizer must be inside DistributedDataParallel, or have"
                " its gradient averaged by all_reduce"
            )
        mean = sum(losses) / len(losses)
        is_float = isinstance(own, Tensor) and own.dtype.is_floating_point
        return own.new_full(own.shape, mean) if is_float else mean

    def of(self, result: Tensor) -> Tensor:
        """The first rank's: a sum's rounding depends on the machine and the number of threads."""
        if self._group is None:
            return result
        shared = spreading("LBFGS's search", self._group, 0)(result)
        self._seen = activity.count
        return shared.to(result.device)
