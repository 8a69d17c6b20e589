"""Functions that see a tensor's gradient on its way back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from proa import _C
from proa._C import Tensor
from proa._errors import DTypeError, ShapeError

Hook = Callable[[Tensor], Tensor | None]

_numbers = itertools.count(1)


class RemovableHandle:
    """Takes a hook off again: by `remove`, or at the end of a `with` block."""

    __module__ = "proa.utils.hooks"

    def __init__(
        self, hooks_dict: dict[int, Any], *, extra_dict: dict[int, Any] | list[Any] | None = None
    ) -> None:
        """The caller files the hook in these dicts, under the new handle's `id`."""
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self._tables = [hooks_dict, *extras]
        # An unpickled table has the numbers of another process.
        self.id = next(n for n in _numbers if not any(n in table for table in self._tables))

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Watcher(Protocol):
    """Is told of a leaf's new `grad` after all its hooks, or at any later time in the pass."""

    number: int  # positive, and of this watcher alone

    def arrived(self, leaf: Tensor) -> None: ...


class Hooks:
    """What the engine calls: the hooks of a leaf, or of each output of a node."""

    def __init__(self) -> None:
        self.on_gradient: dict[int, dict[int, Hook]] = {}  # by output
        self.on_accumulation: dict[int, Callable[[Tensor], None]] = {}
        self.watcher: Watcher | None = None

    @property
    def can_wait(self) -> bool:
        """Whether nothing needs a gradient before the pass has ended."""
        return not self.on_accumulation and not any(self.on_gradient.values())

    @property
    def serial(self) -> int:
        """Changes whenever the hooks do, and is 0 while there are none."""
        watcher = self.watcher.number if self.watcher else 0
        if not self.on_accumulation and not self.on_gradient:
            return watcher
        numbers = tuple(itertools.chain(self.on_accumulation, *self.on_gradient.values()))
        return hash((watcher, numbers)) % 2**61 + 1 if numbers else watcher

    def mapped(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Hooks:
        """Without the watcher, which a recorder deals with itself."""

        def wrapped(table: dict[int, Any]) -> dict[int, Any]:
            return {number: wrap(hook) for number, hook in table.items()}

        hooks = Hooks()
        hooks.on_gradient = {output: wrapped(x) for output, x in self.on_gradient.items()}
        hooks.on_accumulation = wrapped(self.on_accumulation)
        return hooks

    def run(self, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        return [grad if grad is None else self.passed(grad, i) for i, grad in enumerate(grads)]

    def passed(self, grad: Tensor, output: int) -> Tensor:
        for hook in list(self.on_gradient.get(output, {}).values()):
            grad = through_hook(hook, grad)
        return grad

    def accumulated(self, leaf: Tensor) -> None:
        for hook in list(self.on_accumulation.values()):
            if hook(leaf) is not None:
                raise TypeError(
                    f"the post-accumulate hook {name_of(hook)} must return None; it may change the"
                    " tensor or its `grad` in place"
                )
        if self.watcher:
            self.watcher.arrived(leaf)


def name_of(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__name__)


def through_hook(hook: Hook, grad: Tensor) -> Tensor:
    result = hook(grad)
    if result is None:
        return grad
    if not isinstance(result, Tensor):
        raise TypeError(
            f"the hook {name_of(hook)} must return a Tensor or None, not {type(result).__name__}"
        )
    if result.shape != grad.shape or result.dtype is not grad.dtype:
        raise (ShapeError if result.dtype is grad.dtype else DTypeError)(
            f"the hook {name_of(hook)} was given a {grad.dtype} gradient of shape"
            f" {tuple(grad.shape)}, but returned {result.dtype} of shape {tuple(result.shape)}"
        )
    return result


def check_callable(caller: str, **functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{caller}: {name} must be a function, not {type(function).__name__}")


def _check_tracked(caller: str, tensor: Tensor) -> None:
    if not tensor.requires_grad:
        raise RuntimeError(f"{caller}: the tensor does not require grad")


def _hooks_of(tensor: Tensor) -> tuple[Hooks, int]:
    hooks, output = _C.hooks_of(tensor)
    if hooks is None:
        _C.set_hooks(tensor, hooks := Hooks())
    return hooks, output


def set_watcher(leaf: Tensor, watcher: Watcher | None) -> None:
    _hooks_of(leaf)[0].watcher = watcher


def watcher_of(tensor: Tensor) -> Watcher | None:
    hooks: Hooks | None = _C.hooks_of(tensor)[0]
    return hooks.watcher if hooks else None


def _filed(table: dict[int, Any], hook: object) -> RemovableHandle:
    handle = RemovableHandle(table)
    table[handle.id] = hook
    return handle


def register_hook(input: Tensor, hook: Hook) -> RemovableHandle:
    """Calls `hook(grad)` whenever the tensor's gradient is whole. A result replaces the gradient.

    The hook stays with the elements that the tensor has now, also after a write in place.
    """
    check_callable("register_hook", hook=hook)
    _check_tracked("register_hook", input)
    if recorder := _C.recorder_for(input):
        return recorder.record_hook(input, hook)
    hooks, output = _hooks_of(input)
    return _filed(hooks.on_gradient.setdefault(output, {}), hook)


def register_post_accumulate_grad_hook(
    input: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Calls `hook(tensor)` as soon as `backward` has added to this leaf's `grad`."""
    caller = "register_post_accumulate_grad_hook"
    check_callable(caller, hook=hook)
    _check_tracked(caller, input)
    if not input.is_leaf:
        raise RuntimeError(f"{caller}: the tensor is not a leaf")
    if recorder := _C.recorder_for(input):
        recorder.refuse(f"{caller} cannot be captured; register the hook outside")
    return _filed(_hooks_of(input)[0].on_accumulation, hook)


def retain_grad(input: Tensor) -> None:
    """Makes backward passes add to this tensor's `grad` even if it is no leaf."""
    _check_tracked("retain_grad", input)
    if recorder := _C.recorder_for(input):
        recorder.set_attribute(input, "retains_grad", True)
    else:
        _C.retain_grad(input)


def retains_grad(input: Tensor) -> bool:
    recorder = _C.recorder_for(input)
    return recorder.get_attribute(input, "retains_grad") if recorder else _C.retains_grad(input)


def queue_callback(callback: Callable[[], object]) -> None:
    """From a hook or a `backward`: calls `callback()` once this pass has set every `grad`."""
    check_callable("queue_callback", callback=callback)
    if recorder := _C.recorder_for(None):
        recorder.refuse("a callback for the end of the backward pass cannot be captured")
    if not _C.queue_callback(callback):
        raise RuntimeError("queue_callback: no backward pass is running on this thread")
