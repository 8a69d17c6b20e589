"""Hooks on the tensors that nodes save."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from proa import _C
from proa._C import Tensor
from proa.autograd._hooks import check_callable


class saved_tensors_hooks:
    """Inside, an op keeps `pack_hook(tensor)` in place of each tensor that its gradient needs.

    The backward pass gets the tensor from `unpack_hook` of that, and does not check it for writes.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        check_callable("saved_tensors_hooks", pack_hook=pack_hook, unpack_hook=unpack_hook)
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._before: list[Any] = []

    def __enter__(self) -> None:
        if recorder := _C.recorder_for(None):
            recorder.refuse("saved_tensors_hooks cannot be captured: a program saves no tensors")
        self._before.append(_C.exchange_packer(self._packed))

    def __exit__(self, *_: object) -> None:
        _C.exchange_packer(self._before.pop())

    def _packed(self, tensor: Tensor) -> Callable[[], Tensor]:
        return partial(self.unpack_hook, self.pack_hook(tensor))
