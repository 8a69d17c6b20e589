"""The protocol through which front ends turn eager code into programs.

While a recorder is active on a thread, or an argument is one of its symbolic tensors, every op
goes to the recorder instead of its kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from proa import _C
from proa._C import Tensor

if TYPE_CHECKING:
    from proa.autograd._hooks import Hook, RemovableHandle
    from proa.distributed._collective import Collective

T = TypeVar("T")


class Recorder(Protocol):
    @property
    def device(self) -> int:
        """Where what it has recorded so far will run."""

    def record_op(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """`arguments` are in the rule's order, None for a default. `add_` is `add` in place."""

    def record_select(self, tensor: Tensor, dim: int, position: Tensor) -> Tensor:
        """The view that `select` gives, at a 0-d int64 position that counts from the start."""

    def record_grad(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        retain_graph: bool,
        create_graph: bool,
        accumulate: bool,
    ) -> Sequence[Tensor | None]:
        """With `accumulate`, adds the gradients to `grad`: every leaf's, if no input is given."""

    def record_custom_gradient(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        kept: Sequence[Tensor],
        backward: Callable[[Sequence[Tensor]], Sequence[Tensor | None]],
    ) -> None:
        """Gives `outputs` a history: `backward` turns their gradients into those of `inputs`.

        `kept` are the tensors that `backward` is known to read.
        """

    def record_hook(self, tensor: Tensor, hook: Hook) -> RemovableHandle:
        """As `Tensor.register_hook`."""

    def record_collective(self, collective: Collective, tensor: Tensor) -> Tensor:
        """The result, which has no history. Every run makes the collective, in this order."""

    def has_history_beyond(self, tensors: Sequence[Tensor], leaves: Sequence[Tensor]) -> bool:
        """Whether a gradient of `tensors` would reach any leaf but these."""

    def get_attribute(self, tensor: Tensor, name: str) -> Any:
        """One of grad, requires_grad, data, grad_fn, is_leaf, retains_grad, _base and _strides."""

    def set_attribute(self, tensor: Tensor, name: str, value: Any) -> None:
        """One of grad, requires_grad, retains_grad and data."""

    def read(self, tensor: Tensor, purpose: str) -> Tensor:
        """A tensor with the values of `tensor`, or an error that says why there are none."""

    def refuse(self, cause: str) -> NoReturn:
        """Raises the error, with the user's line, for something that a program cannot repeat."""

    def import_data(self, tensor: Tensor, shared: bool) -> Tensor:
        """Takes in a tensor that was just made from outside memory, which others may have too."""

    def scalar(self, read: Callable[[], Any]) -> Tensor:
        """Takes a number as an input, which `read` gives anew for each run."""

    def constant(self, read: Callable[[], T]) -> T:
        """Gives `read()`, and makes the recording valid only while that stays the same."""

    def end_step(self) -> None:
        """Marks the end of an optimizer's step."""


def active() -> Recorder | None:
    return _C.recorder_for(None)


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    before = _C.exchange_recorder(recorder)
    try:
        yield
    finally:
        _C.exchange_recorder(before)


def paused() -> AbstractContextManager[None]:
    """Ops on real tensors run at once here: for state that must outlive the recording."""
    return recording(None)


def scalar(read: Callable[[], float | Tensor]) -> float | Tensor:
    """A hyperparameter that may change between runs without a new recording.

    Under a recorder it is a 0-d float64 tensor that promotes as a Python number does.
    """
    recorder = active()
    return recorder.scalar(read) if recorder else read()


def constant(read: Callable[[], T]) -> T:
    """A setting that decides which ops run. Tensors are compared by identity, the rest by value."""
    recorder = active()
    return recorder.constant(read) if recorder else read()


def end_step() -> None:
    if recorder := active():
        recorder.end_step()
    else:
        _C.end_lazy_step()
