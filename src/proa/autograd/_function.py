"""Ops whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn, TypeVar, cast

from proa import _C, _C_ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import on_device
from proa.autograd._context import FunctionCtx, Saved, showing
from proa.autograd._grad_mode import no_grad
from proa.autograd._recorder import recording
from proa.rules.dtypes import DType

F = TypeVar("F", bound=Callable[..., Any])
_Type = tuple[Sequence[int], DType, int]  # the last is the device


class Function:
    """An op with a derivative of your own. Subclass it, and call `apply`.

    Define the static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, which takes a
    gradient for each result and gives one, or None, for each argument. Alternatively `forward`
    takes no `ctx`, and `setup_context(ctx, inputs, output)` fills it. `jvp(ctx, *tangents)` is
    optional. `backward` is differentiated like any other code, so every order follows from it.
    """

    __module__ = "proa.autograd"

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]
    setup_context: ClassVar[Callable[..., None]]
    jvp: ClassVar[Callable[..., Any]]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = type(self).__name__
        raise RuntimeError(f"a Function is called as {name}.apply(...), not through an instance")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} does not define forward()")
        if kwargs or hasattr(cls, "setup_context"):
            args = _positional(cls, args, kwargs)
        recorder = _C.recorder_for(args)
        if recorder and not _C.recorder_for(None):
            with recording(recorder):
                return cls.apply(*args)
        ctx = FunctionCtx(tuple([isinstance(x, Tensor) and x.requires_grad for x in args]))
        tracks = _C.set_grad_enabled(False)
        try:
            if hasattr(cls, "setup_context"):
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
            else:
                returned = cls.forward(ctx, *args)
        finally:
            _C.set_grad_enabled(tracks)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        for tensor in ctx._dirty:
            if not _is_among(tensor, args) or not _is_among(tensor, results):
                raise RuntimeError(
                    f"{cls.__name__}: a tensor marked dirty must be both an argument and a result"
                )
        if tracks and any(ctx.needs_input_grad):
            results = _Call(cls, ctx, args, results).attach(args, results)
        else:
            results = [_separate(x, ctx) if is_tracked(x) else x for x in results]
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _positional(cls: type[Function], args: tuple[Any, ...], kwargs: Any) -> tuple[Any, ...]:
    if not hasattr(cls, "setup_context"):
        raise TypeError(f"{cls.__name__}.apply takes no keyword arguments, but got {list(kwargs)}")
    bound = _signature(cls.forward).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{cls.__name__}.forward cannot have keyword-only arguments")
    return bound.args


_signature = functools.lru_cache(256)(inspect.signature)


def _is_among(tensor: object, items: Sequence[object]) -> bool:
    return any(item is tensor for item in items)


def is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _separate(tensor: Tensor, ctx: FunctionCtx) -> Tensor:
    return tensor if _is_among(tensor, ctx._dirty) else _C_ops.detach(tensor)


def _type_of(value: object) -> _Type | None:
    return (value.shape, value.dtype, value._device) if isinstance(value, Tensor) else None


class _Call:
    """One call of a Function, as the engine or a recorder sees it."""

    def __init__(
        self, cls: type[Function], ctx: FunctionCtx, args: Sequence[Any], results: Sequence[Any]
    ) -> None:
        self._class, self._ctx = cls, ctx
        self._argument_types = list(map(_type_of, args))
        self._result_types = list(map(_type_of, results))
        self._inputs = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
        self._outputs = [
            i
            for i, x in enumerate(results)
            if isinstance(x, Tensor)
            and x.dtype.is_floating_point
            and not _is_among(x, ctx._non_differentiable)
        ]
        self._backward_count = len(ctx._for_backward)
        self._is_present = [x is not None for x in (*ctx._for_backward, *ctx._for_forward)]

    def attach(self, args: Sequence[Any], returned: Sequence[Any]) -> list[Any]:
        """Gives the results their history."""
        ctx, recorder = self._ctx, _C.recorder_for(None)
        results = list(returned)
        for i, x in enumerate(returned):
            if i not in self._outputs:
                results[i] = _separate(x, ctx) if is_tracked(x) else x
            elif _is_among(x, ctx._dirty):
                results[i] = _C_ops.detach(x)
            elif (
                x.requires_grad
                or _is_among(x, (*args, *returned[:i]))
                or (recorder and x._symbol is None)
            ):
                with no_grad():
                    results[i] = _C_ops.expand(x, x.shape)
        inputs, outputs = [args[i] for i in self._inputs], [results[i] for i in self._outputs]
        dirty = {id(returned[i]): i for i in self._outputs if _is_among(returned[i], ctx._dirty)}
        saved = [
            results[dirty[id(x)]] if id(x) in dirty else x
            for x in (*ctx._for_backward, *ctx._for_forward)
            if x is not None
        ]
        ctx._for_backward = ctx._for_forward = ctx._dirty = ctx._non_differentiable = ()
        if not outputs:
            return results
        name = self._class.__name__
        if recorder:
            kept = [*saved, *(x for x in vars(ctx).values() if isinstance(x, Tensor))]
            unpacked, _ = self._unpacked(saved)
            recorder.record_custom_gradient(
                name, inputs, outputs, kept, lambda grads: self._pull_back(unpacked, grads)
            )
        else:
            node = _C.attach_node(name, self, inputs, (), outputs)
        for i in dirty.values():
            results[i] = _C_ops.copy_(returned[i], results[i])
        if not recorder:
            _C.save_in_node(node, saved)  # only now, since `copy_` counts as a write
        return results

    def backward(
        self, saved: Sequence[Tensor], grads: Saved, wanted: object
    ) -> Sequence[Tensor | None]:
        for_backward, for_forward = self._unpacked(saved)
        if not _transposition.is_on:
            return self._pull_back(for_backward, grads)
        if hasattr(self._class, "jvp"):
            push_forward = functools.partial(self._push_forward, for_forward)
            types = [self._argument_types[i] for i in self._inputs]
            return cast(Saved, _Transposed.apply(push_forward, types, *grads))
        with transposing(False):
            results = self._pull_back(for_backward, grads)
        if any(x is not None for x in results) and not any(map(is_tracked, results)):
            raise RuntimeError(
                f"{self._class.__name__}.backward is not differentiable, so no forward derivative"
                " follows from it; define jvp()"
            )
        return results

    def check_target(self, output: int, grads: Saved) -> None:
        """No result of a Function counts as computed from another."""

    def _unpacked(self, saved: Sequence[Tensor]) -> tuple[Saved, Saved]:
        remaining = iter(saved)
        tensors = [next(remaining) if present else None for present in self._is_present]
        return tensors[: self._backward_count], tensors[self._backward_count :]

    def _pull_back(self, saved: Saved, grads: Saved) -> list[Tensor | None]:
        cls, name = self._class, f"{self._class.__name__}.backward"
        rule = getattr(cls, "backward", None) or getattr(cls, "vjp", None)
        if rule is None:
            raise NotImplementedError(f"{cls.__name__} does not define backward()")
        with showing(self._ctx, saved):
            answer = rule(self._ctx, *self._spread(grads, self._outputs, self._result_types))
        return _picked(name, answer, self._inputs, self._argument_types, "argument")

    def _push_forward(self, saved: Saved, tangents: Saved) -> list[Tensor | None]:
        given = self._spread(tangents, self._inputs, self._argument_types)
        with showing(self._ctx, saved):
            answer = self._class.jvp(self._ctx, *given)
        name = f"{self._class.__name__}.jvp"
        return _picked(name, answer, self._outputs, self._result_types, "result")

    def _spread(self, found: Saved, positions: list[int], types: list[_Type | None]) -> Saved:
        spread: list[Tensor | None] = [None] * len(types)
        for position, tensor in zip(positions, found, strict=True):
            spread[position] = tensor
        if not self._ctx._materializes:
            return spread
        return [
            _zeros(*type_) if x is None and type_ else x
            for x, type_ in zip(spread, types, strict=True)
        ]


def _zeros(shape: Sequence[int], dtype: DType, device: int) -> Tensor:
    with on_device(device):
        return _C_ops.full(shape, 0, dtype)


def _picked(
    name: str, answer: Any, positions: list[int], types: list[_Type | None], role: str
) -> list[Tensor | None]:
    """The derivatives at `positions`, once the whole answer is found to fit."""
    given = answer if isinstance(answer, tuple) else (answer,)
    if len(given) < len(types) or any(x is not None for x in given[len(types) :]):
        raise RuntimeError(
            f"{name} returned {len(given)} gradients, but forward has {len(types)} {role}s; return"
            " one for each, or None"
        )
    for position, (grad, type_) in enumerate(zip(given, types, strict=False)):
        if grad is None:
            continue
        if type_ is None:
            raise RuntimeError(f"{name} must return None for {role} {position}, which is no Tensor")
        if not isinstance(grad, Tensor):
            raise TypeError(
                f"{name} must return a Tensor or None for {role} {position}, not"
                f" {type(grad).__name__}"
            )
        if position in positions and not _sums_to(grad.shape, type_[0]):
            raise ShapeError(
                f"{name} returned a gradient of shape {tuple(grad.shape)} for {role} {position},"
                f" which has shape {tuple(type_[0])}"
            )
    return [given[position] for position in positions]


def _sums_to(given: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether `shape` broadcasts to `given`. A symbolic size is checked when it is known."""
    pairs = zip(reversed(given), reversed(shape), strict=False)
    concrete = ((a, b) for a, b in pairs if type(a) is int and type(b) is int)
    return len(given) >= len(shape) and all(b in (1, a) for a, b in concrete)


class _Transposition(threading.local):
    is_on = False


_transposition = _Transposition()


@contextmanager
def transposing(is_on: bool = True) -> Iterator[None]:
    """For a backward pass on zeros that is made only to be differentiated by those zeros."""
    before, _transposition.is_on = _transposition.is_on, is_on
    try:
        yield
    finally:
        _transposition.is_on = before


class _Transposed(Function):
    """Stands for a `backward` on zeros. Its own derivative is the user's `jvp`."""

    @staticmethod
    def forward(ctx: FunctionCtx, push_forward: Any, types: list[_Type], *zeros: Any) -> Any:
        ctx.push_forward = push_forward
        ctx.set_materialize_grads(False)
        return tuple(_zeros(*type_) for type_ in types)

    @staticmethod
    def backward(ctx: FunctionCtx, *tangents: Tensor | None) -> Any:
        pushed = zip(ctx.push_forward(tangents), ctx.needs_input_grad[2:], strict=True)
        return None, None, *(tangent if needed else None for tangent, needed in pushed)


class _NotDifferentiable(Function):
    """Gives `results` a history that leads to `sources`, and raises when it is followed."""

    @staticmethod
    def forward(ctx: FunctionCtx, name: str, results: tuple[Any, ...], *sources: Any) -> Any:
        ctx.name = name
        return tuple(_C_ops.detach(x) if isinstance(x, Tensor) else x for x in results)

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor) -> NoReturn:
        raise RuntimeError(f"{ctx.name} is marked once_differentiable, and is differentiated again")


def once_differentiable(backward: F) -> F:
    """Marks a `backward` that autograd cannot follow. Differentiating its results is an error."""

    @functools.wraps(backward)
    def marked(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            answer = backward(ctx, *grads)
        if not _C.is_grad_enabled():
            return answer
        results = answer if isinstance(answer, tuple) else (answer,)
        sources = [*grads, *ctx.saved_tensors, *filter(is_tracked, vars(ctx).values())]
        results = _NotDifferentiable.apply(backward.__qualname__, results, *sources)
        return results if isinstance(answer, tuple) else results[0]

    return cast(F, marked)
