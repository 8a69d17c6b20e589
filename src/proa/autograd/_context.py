"""What a Function's `forward` leaves for its `backward`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from proa._C import Tensor

Saved = Sequence[Tensor | None]


class FunctionCtx:
    """The `ctx` of one call. Values other than tensors are kept as attributes of any name."""

    __module__ = "proa.autograd"

    _for_backward: Saved = ()
    _for_forward: Saved = ()
    _dirty: Sequence[Tensor] = ()
    _non_differentiable: Sequence[Tensor] = ()
    _materializes = True
    _unpacked: Saved | None = None

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """`backward` finds these in `saved_tensors`, checked for writes and with their history."""
        self._for_backward = _checked("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """`jvp` finds these in `saved_tensors`."""
        self._for_forward = _checked("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares the arguments that `forward` changes in place. It must also return them."""
        self._dirty = _checked("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """These results will not require grad."""
        self._non_differentiable = _checked("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """With False, a result that no gradient reached gives `backward` None and not zeros."""
        self._materializes = bool(value)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._unpacked is None:
            raise RuntimeError("saved_tensors can be read only while `backward` or `jvp` runs")
        return tuple(self._unpacked)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


@contextmanager
def showing(ctx: FunctionCtx, saved: Saved) -> Iterator[None]:
    before, ctx._unpacked = ctx._unpacked, saved
    try:
        yield
    finally:
        ctx._unpacked = before


def _checked(caller: str, tensors: Sequence[Any]) -> Sequence[Any]:
    for position, tensor in enumerate(tensors):
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"{caller}: argument {position} must be a Tensor, not {type(tensor).__name__};"
                " keep other values as attributes of ctx"
            )
    return tensors
