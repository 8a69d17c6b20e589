"""Runs a function again when the backward pass needs what it saved."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa.autograd import enable_grad
from proa.autograd._graph import saved_tensors_hooks
from proa.functions import get_rng_state, set_rng_state

_Context = AbstractContextManager[Any]


class CheckpointError(RuntimeError):
    """A checkpointed function would not repeat what it did in the forward pass."""

    __module__ = "proa.utils.checkpoint"


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[_Context, _Context]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for the backward pass.

    That pass runs the function again, with the same random numbers, and inside the second of the
    two contexts that `context_fn` gives. `use_reentrant`, `determinism_check`, `debug` and
    `early_stop` change nothing. Under `compile` the function is simply called.
    """
    first, again = context_fn() if context_fn else (nullcontext(), nullcontext())
    with first:
        if not _C.is_grad_enabled() or _C.recorder_for((*args, *kwargs.values())):
            return function(*args, **kwargs)
        return _Segment(partial(function, *args, **kwargs), preserve_rng_state, again).run()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Applies `functions` in turn, in `segments` parts. All but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(
            f"checkpoint_sequential: {len(steps)} functions cannot make {segments} segments"
        )
    size = len(steps) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        part = steps[start : start + size]
        input = checkpoint(_in_turn, part, input, preserve_rng_state=preserve_rng_state)
    return _in_turn(steps[last:], input)


def _in_turn(steps: list[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


class _Slot:
    """The place of one saved tensor. It lives for as long as its node may need that."""

    def __init__(self, tensor: Tensor) -> None:
        self.expected = _fingerprint(tensor)
        self.tensor: Tensor | None = _C_ops.detach(tensor)
        self.version = tensor._version

    def read(self) -> Tensor:
        assert self.tensor is not None
        if self.tensor._version != self.version:
            raise RuntimeError(
                f"checkpoint: a gradient needs a tensor of shape {tuple(self.tensor.shape)}, which"
                " was modified in place after it was saved; change a clone instead"
            )
        return self.tensor


def _fingerprint(tensor: Tensor) -> str:
    # A buffer, such as a running mean, is rightly written again by each run.
    writes = f", written {tensor._version} times" if tensor.requires_grad else ""
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}{writes}"


class _Segment:
    """The graph stays as it is, so hooks and derivatives of every order work as they always do."""

    def __init__(self, call: partial[Any], preserves_rng: bool, again: _Context) -> None:
        self._call, self._again = call, again
        self._rng_state = get_rng_state() if preserves_rng else None
        given = (*call.args, *call.keywords.values())
        self._versions = [(x, x._version) for x in given if isinstance(x, Tensor)]
        self._slots: list[weakref.ref[_Slot]] = []

    def run(self) -> Any:
        # The slots are full until the function returns, since it may take gradients itself.
        with saved_tensors_hooks(self._pack, self._unpack):
            result = self._call()
        self._empty()
        return result

    def _pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot(tensor)
        self._slots.append(weakref.ref(slot))
        return slot

    def _unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self._recompute()
            _C.queue_callback(self._empty)  # for a graph that is retained
        return slot.read()

    def _empty(self) -> None:
        for reference in self._slots:
            if slot := reference():
                slot.tensor = None

    def _recompute(self) -> None:
        if any(tensor._version != version for tensor, version in self._versions):
            raise CheckpointError(
                "checkpoint: an argument was modified in place, so the function cannot run again"
            )
        repeats: list[_Slot] = []

        def pack(tensor: Tensor) -> _Slot:
            repeats.append(_Slot(tensor))
            return repeats[-1]

        with self._same_draws(), self._again, enable_grad(), saved_tensors_hooks(pack, _Slot.read):
            self._call()
        if len(repeats) != len(self._slots):
            raise CheckpointError(
                f"checkpoint: the function saved {len(self._slots)} tensors at first, but"
                f" {len(repeats)} when it ran again"
            )
        for position, (reference, repeat) in enumerate(zip(self._slots, repeats, strict=True)):
            if slot := reference():
                if repeat.expected != slot.expected:
                    raise CheckpointError(
                        f"checkpoint: saved tensor {position} was {slot.expected} at first, but"
                        f" {repeat.expected} when the function ran again"
                    )
                slot.tensor, slot.version = repeat.tensor, repeat.version

    @contextmanager
    def _same_draws(self) -> Iterator[None]:
        if self._rng_state is None:
            yield
            return
        now = get_rng_state()
        set_rng_state(self._rng_state)
        try:
            yield
        finally:
            set_rng_state(now)
