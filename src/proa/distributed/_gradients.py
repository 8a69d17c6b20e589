"""Averages a model's gradients over the ranks, in buckets, whenever a backward pass reaches it.

Which collectives a pass makes, and in which order, depends only on which models it reaches. So
ranks stay in step whichever gradients each one has, and whether it runs eagerly or compiled.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd._hooks import watcher_of
from proa.distributed._channel import Channel, Steps, Work, progress
from proa.distributed._collective import Collective, result_of
from proa.distributed._groups import ProcessGroup
from proa.distributed._tensors import spreading
from proa.distributed._transfers import ReduceOp, memory, reduced

_FIRST_BUCKET_BYTES = 1 << 20  # small, so that the ranks begin to talk early

_numbers = itertools.count(1)


class Bucket:
    """Gradients that travel as one vector. It ends with a flag for each: whether it exists."""

    def __init__(self, title: str, params: Sequence[Tensor], reducer: Reducer) -> None:
        self.params = params
        names = None if reducer.finds_unused else [reducer.names[param] for param in params]
        self.average = Collective(title, reducer.group, functools.partial(_averaged, names))

    def packed(self, grads: Sequence[Tensor | None], flags: Tensor | None = None) -> Tensor:
        parts = [
            param.new_zeros(param.numel()) if grad is None else grad.detach().reshape(-1)
            for param, grad in zip(self.params, grads, strict=True)
        ]
        return ops.cat([*parts, self.flags(grads) if flags is None else flags], 0)

    def flags(self, grads: Sequence[Tensor | None]) -> Tensor:
        return self.params[0].new_tensor([float(grad is not None) for grad in grads])

    def unpacked(self, flat: Tensor) -> tuple[list[Tensor], Tensor]:
        """The mean gradients, and for each the share of the ranks that had it."""
        return _split(flat, self.params), flat[-len(self.params) :]


def _averaged(names: list[str] | None, channel: Channel, flat: Tensor) -> Steps:
    """With `names`, each gradient must exist on all ranks or on none."""
    mean = yield from reduced(ReduceOp.AVG, channel, flat)
    if names and _last_bytes(mean, len(names)) != _last_bytes(flat, len(names)):
        shares = zip(names, mean[-len(names) :].tolist(), strict=True)
        uneven = [name for name, share in shares if 0 < share < 1]
        raise RuntimeError(
            f"DistributedDataParallel: only some ranks have a gradient for {', '.join(uneven)};"
            " pass find_unused_parameters=True if that is intended"
        )
    return mean


def _last_bytes(vector: Tensor, count: int) -> bytes:
    return memory(vector, vector.shape[0] - count, count).tobytes()


class Reducer:
    """The watcher of one model's parameters."""

    def __init__(
        self,
        title: str,
        group: ProcessGroup,
        names: Mapping[Tensor, str],
        bucket_bytes: int,
        finds_unused: bool,
        buffers: Callable[[], list[Tensor] | None],
    ) -> None:
        """`buffers` gives what to broadcast after a pass, or None if it is to be left alone."""
        self.number = next(_numbers)
        self.group, self.names, self.buffers = group, names, buffers
        self.finds_unused = finds_unused
        self._title, self._bucket_bytes = title, bucket_bytes
        self._layout: tuple[list[Hashable], list[Bucket]] = [], []

    def buckets(self) -> list[Bucket]:
        """Those of the parameters that are not frozen now. The last layers come first."""
        kinds: list[Hashable] = [x.requires_grad and (x.dtype, x.device) for x in self.names]
        if kinds != self._layout[0]:
            params = [param for param in reversed(list(self.names)) if param.requires_grad]
            first = min(_FIRST_BUCKET_BYTES, self._bucket_bytes)
            title = self._title + _frozen_note(kinds)
            buckets = [
                Bucket(f"bucket {number} of the gradients of {title}", batch, self)
                for number, batch in enumerate(_batched(params, first, self._bucket_bytes))
            ]
            self._layout = kinds, buckets
        return self._layout[1]

    def broadcast(self, what: str, tensors: Sequence[Tensor]) -> None:
        """Gives every rank the first one's values."""
        spread = spreading(f"broadcast of the {what} of {self._title}", self.group, 0)
        for batch in _batched(tensors, self._bucket_bytes, self._bucket_bytes):
            flat = spread(ops.cat([tensor.reshape(-1) for tensor in batch], 0))
            if self.group.rank():
                for tensor, part in zip(batch, _split(flat, batch), strict=True):
                    tensor.copy_(part)

    def end_pass(self, buffers: Sequence[Tensor]) -> None:
        # Through `data`, since the graph of another forward pass may have saved them.
        self.broadcast("buffers", [buffer.data for buffer in buffers])

    def arrived(self, leaf: Tensor) -> None:
        current = _running.round()
        if current is None or current.is_over:
            if self.buffers() is None:
                return
            current = _Round()
            _running.round = weakref.ref(current)
            _C.queue_callback(current.finish)
        try:
            current.note(self, leaf)
        except BaseException:
            current.is_over = True  # the traceback keeps it alive
            raise


def _frozen_note(kinds: Sequence[Hashable]) -> str:
    """Ranks that have frozen different parameters may still have buckets of the same sizes."""
    frozen = bytes(not kind for kind in kinds)
    return f" ({sum(frozen)} frozen, checksum {zlib.crc32(frozen):08x})" if any(frozen) else ""


def in_order(watchers: Iterable[object]) -> list[Reducer]:
    """Each once. The model that was wrapped last comes first, as it likely does in the pass."""
    reducers = {watcher for watcher in watchers if isinstance(watcher, Reducer)}
    return sorted(reducers, key=lambda reducer: -reducer.number)


def check_plain(create_graph: bool) -> None:
    if create_graph:
        raise RuntimeError(
            "DistributedDataParallel: averaged gradients have no history, so backward cannot take"
            " create_graph=True; use autograd.grad, or no_sync"
        )


class _Running(threading.local):
    # Only the engine holds the round, so that it is gone after a pass that fails.
    round: Callable[[], _Round | None] = staticmethod(lambda: None)


_running = _Running()


class _Round:
    """One eager pass. A bucket leaves once it and those before it have all that they will get."""

    def __init__(self) -> None:
        check_plain(_C.is_grad_enabled())
        self.is_over = False
        self._awaited = set(targets := _C.backward_targets())
        self._reducers = [x for x in in_order(map(watcher_of, targets)) if x.buffers() is not None]
        self._begin()

    def _begin(self) -> None:
        self._waiting = deque(bucket for x in self._reducers for bucket in x.buckets())
        self._sent: list[tuple[Bucket, Work]] = []
        self._is_stale = False

    def note(self, reducer: Reducer, leaf: Tensor) -> None:
        if leaf in self._awaited:
            self._awaited.remove(leaf)
        elif reducer.buffers() is not None:  # from a pass inside this one
            self._reducers = in_order([*self._reducers, reducer])
            self._is_stale = True
        while self._waiting and self._awaited.isdisjoint(self._waiting[0].params):
            self._send()
        progress()

    def finish(self) -> None:
        self.is_over = True
        if self._is_stale:
            self._complete()
            self._begin()
        self._complete()
        for bucket, work in self._sent:
            means, shares = bucket.unpacked(result_of(work))
            for param, mean, share in zip(bucket.params, means, shares.tolist(), strict=True):
                if param.grad is not None:
                    param.grad.copy_(mean)
                elif share:
                    param.grad = mean.to(param.device, copy=True)
        for reducer in self._reducers:
            reducer.end_pass(reducer.buffers() or ())

    def _complete(self) -> None:
        while self._waiting:
            self._send()

    def _send(self) -> None:
        bucket = self._waiting.popleft()
        flat = bucket.packed([param.grad for param in bucket.params])
        self._sent.append((bucket, bucket.average.start(flat)))


def _batched(tensors: Iterable[Tensor], first: int, later: int) -> list[list[Tensor]]:
    """Runs of one dtype and device. Each ends on reaching its bytes: `first`, and then `later`."""
    full: list[list[Tensor]] = []
    filling: dict[Hashable, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        batch, size = filling.pop(kind, ([], 0))
        batch.append(tensor)
        size += tensor.numel() * tensor.dtype.itemsize
        if size >= (later if full else first):
            full.append(batch)
        else:
            filling[kind] = batch, size
    return full + [batch for batch, _ in filling.values()]


def _split(flat: Tensor, models: Sequence[Tensor]) -> list[Tensor]:
    ends = list(itertools.accumulate([model.numel() for model in models], initial=0))
    return [
        ops.reshape(ops.slice(flat, 0, start, end), model.shape)
        for model, start, end in zip(models, ends, ends[1:], strict=False)
    ]
