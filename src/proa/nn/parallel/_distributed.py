"""Data-parallel training: every rank has the whole model, and a share of each batch."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from proa._C import Tensor
from proa.autograd import is_grad_enabled, no_grad
from proa.autograd._hooks import set_watcher, watcher_of
from proa.distributed._gradients import Reducer, in_order
from proa.distributed._groups import Group, member_of
from proa.nn._module import Module
from proa.nn.parallel._comparison import check_same_everywhere
from proa.nn.parallel._coverage import Coverage

_NAME = "DistributedDataParallel"
_BUCKET_MIB = 25

_in_use: weakref.WeakSet[Reducer] = weakref.WeakSet()  # those whose wrapper is alive


class _Syncing:
    """What each backward pass asks. `compile` follows this code, and so notices any change."""

    def __init__(self, module: Module, with_buffers: bool) -> None:
        self.is_on = True
        # By name, since a module may replace a buffer.
        self._places = [
            (owner, name)
            for owner in (module.modules() if with_buffers else ())
            for name in owner._buffers
        ]

    def buffers(self) -> list[Tensor] | None:
        if not self.is_on:
            return None
        found = [getattr(owner, name) for owner, name in self._places]
        return [buffer for buffer in found if buffer is not None]


class DistributedDataParallel(Module):
    """Wraps `module`, so that each `backward()` leaves the mean of the ranks' gradients in `grad`.

    All ranks must pass like models, which then get the first rank's parameters and buffers. Its
    buffers are broadcast again with each average, unless `broadcast_buffers` or
    `forward_sync_buffers` is False; the former also leaves them out at the start.

    A parameter may get no gradient on any rank. To get one on only some, it needs
    `find_unused_parameters` or `static_graph`. Gradients travel in buckets of `bucket_cap_mb` MiB.
    Inputs are not moved, so `device_ids`, `output_device` and `dim` change nothing, and neither do
    `check_reduction` and `gradient_as_bucket_view`.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Group = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a Module, not {type(module).__name__}")
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"{_NAME}: a rank has one device, but device_ids is {device_ids}")
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"{_NAME}: bucket_cap_mb must not be negative, but is {bucket_cap_mb}")
        has_buffers = broadcast_buffers is None or bool(broadcast_buffers)
        self.module = module
        self.process_group = member_of(_NAME, process_group)
        self.broadcast_buffers = bool(
            has_buffers if forward_sync_buffers is None else forward_sync_buffers
        )
        self.find_unused_parameters = bool(find_unused_parameters or static_graph)
        self.bucket_bytes_cap = int(
            (_BUCKET_MIB if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        )
        settings = {
            "broadcast_buffers": (has_buffers, self.broadcast_buffers),
            "find_unused_parameters": self.find_unused_parameters,
            "init_sync": bool(init_sync),
            "the buckets' size": self.bucket_bytes_cap,
        }
        with_buffers = has_buffers or self.broadcast_buffers
        check_same_everywhere(_NAME, self.process_group, module, with_buffers, settings)
        if not any(param.requires_grad for param in module.parameters()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires grad")
        self._title = self.process_group._model_title(type(module).__name__)
        self._watch()
        if init_sync:
            with no_grad():
                buffers = module.buffers() if has_buffers else ()
                self._reducer.broadcast("state", [*module.parameters(), *buffers])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._coverage and is_grad_enabled() and (name := self._coverage.left_out()):
            raise RuntimeError(
                f"{_NAME}: the parameter {name} was added or replaced after wrapping, so its"
                f" gradient would not be averaged; wrap again, with {_NAME}(model.module)"
            )
        return self.module(*args, **kwargs)

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether a backward pass averages the gradients. `no_sync` turns it off."""
        return self._syncing.is_on

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, is_on: bool) -> None:
        self._syncing.is_on = is_on

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A backward pass in here is the rank's own. The next one outside averages the sums."""
        before, self._syncing.is_on = self._syncing.is_on, False
        try:
            yield
        finally:
            self._syncing.is_on = before

    def _watch(self) -> None:
        self._syncing = _Syncing(self.module, self.broadcast_buffers)
        has_peers = self.process_group.size() > 1
        self._coverage = Coverage(self.module) if has_peers else None
        self._reducer = reducer = Reducer(
            self._title,
            self.process_group,
            {param: name for name, param in self.module.named_parameters()},
            self.bucket_bytes_cap,
            self.find_unused_parameters,
            self._syncing.buffers,
        )
        if has_peers:
            _in_use.add(reducer)
            for param in reducer.names:
                set_watcher(param, reducer)
            weakref.finalize(self, _unwatch, weakref.ref(reducer))

    def __getstate__(self) -> dict[str, Any]:
        """A copy is in the default group, wherever it is loaded."""
        if self.process_group is not member_of(_NAME, None):
            raise RuntimeError(f"{_NAME}: only one of the default group can be copied or pickled")
        return vars(self) | dict.fromkeys(("process_group", "_syncing", "_coverage", "_reducer"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = member_of(_NAME, None)
        self._watch()


def _unwatch(reference: weakref.ref[Reducer]) -> None:
    """A parameter that is in other wrappers too goes back to the latest of them."""
    if reducer := reference():
        _in_use.discard(reducer)
        others = in_order(_in_use)
        for param in reducer.names:
            if watcher_of(param) is reducer:
                set_watcher(param, next((x for x in others if param in x.names), None))
