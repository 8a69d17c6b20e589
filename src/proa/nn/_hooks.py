"""Hooks on modules: how they are filed, and a call that runs them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

from proa import _C
from proa._C import Tensor
from proa.autograd._context import FunctionCtx
from proa.autograd._function import Function
from proa.autograd._hooks import RemovableHandle, check_callable, name_of

Hook = Callable[..., Any]
Kind = Literal[
    "forward_pre",
    "forward",
    "backward_pre",
    "backward",
    "state_dict_pre",
    "state_dict",
    "load_state_dict_pre",
    "load_state_dict",
]
Option = Literal["with_kwargs", "always_call"]
# Each by the id of its handle. Plain dicts, so that they are copied, pickled and guarded as such.
Tables = dict[Kind | Option, dict[int, Any]]


class HookedModule:
    """The part of `Module` that takes hooks. `prepend` puts one before those of its kind."""

    forward: Callable[..., Any]
    _hooks: Tables | None = None

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` runs before `forward`, and may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return such a pair.
        """
        return self._add_hook("forward_pre", hook, prepend, with_kwargs)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output)` runs after `forward`, and may return another output.

        `with_kwargs` passes those after `args`. With `always_call` it also runs after an error.
        """
        return self._add_hook("forward", hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return other gradients for the results."""
        return self._add_hook("backward_pre", hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return other gradients for the arguments."""
        return self._add_hook("backward", hook, prepend)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before the module's state is collected."""
        return self._add_hook("state_dict_pre", hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may change the dict in place."""
        return self._add_hook("state_dict", hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """The hook may change a copy of the dict before it is loaded. Its arguments are
        `(module, state_dict, prefix, local_metadata, strict, missing, unexpected, errors)`.
        """
        return self._add_hook("load_state_dict_pre", hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` runs after loading, and may strike keys off."""
        return self._add_hook("load_state_dict", hook)

    # PyTorch code finds and deletes hooks through these two.

    @property
    def _forward_pre_hooks(self) -> dict[int, Hook]:
        return self._table("forward_pre")

    @property
    def _forward_hooks(self) -> dict[int, Hook]:
        return self._table("forward")

    def _table(self, kind: Kind | Option) -> dict[int, Any]:
        return self._hooks[kind] if self._hooks else {}

    def _listed(self, kind: Kind) -> list[Hook]:
        return list(self._table(kind).values())

    def _add_hook(
        self,
        kind: Kind,
        hook: Hook,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        check_callable(f"a {kind} hook", hook=hook)
        if self._hooks is None:
            self._hooks = {name: {} for name in (*get_args(Kind), *get_args(Option))}
        tables, table = self._hooks, self._hooks[kind]
        handle = RemovableHandle(table, extra_dict=[x for x in tables.values() if x is not table])
        later = list(table) if prepend else []
        table[handle.id] = hook
        for number in later:
            table[number] = table.pop(number)
        if with_kwargs:
            tables["with_kwargs"][handle.id] = True
        if always_call:
            tables["always_call"][handle.id] = True
        return handle

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pending, result = self._forward_hooks.copy(), None
        try:
            for number, hook in list(self._forward_pre_hooks.items()):
                args, kwargs = self._run_pre_hook(number, hook, args, kwargs)
            backward = None
            if (self._table("backward") or self._table("backward_pre")) and _C.is_grad_enabled():
                backward = _BackwardHooks(self)
                args = backward.watch_arguments(args)
            pending = self._forward_hooks.copy()
            result = self.forward(*args, **kwargs)
            for number in list(pending):
                result = self._run_hook(number, pending.pop(number), args, kwargs, result)
            return backward.watch_result(result) if backward else result
        except Exception:
            for number, hook in pending.items():
                if number in self._table("always_call"):
                    try:
                        result = self._run_hook(number, hook, args, kwargs, result)
                    except Exception as error:
                        warnings.warn(
                            f"the hook {name_of(hook)} raised {error!r} after an earlier error",
                            stacklevel=3,
                        )
            raise

    def _run_pre_hook(self, number: int, hook: Hook, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if number not in self._table("with_kwargs"):
            new = hook(self, args)
            return args if new is None else new if isinstance(new, tuple) else (new,), kwargs
        new = hook(self, args, kwargs)
        if new is not None and not (isinstance(new, tuple) and len(new) == 2):
            raise RuntimeError(
                f"the hook {name_of(hook)} must return None or (args, kwargs), not {new!r}"
            )
        return new or (args, kwargs)

    def _run_hook(self, number: int, hook: Hook, args: Any, kwargs: Any, result: Any) -> Any:
        given = (args, kwargs) if number in self._table("with_kwargs") else (args,)
        new = hook(self, *given, result)
        return result if new is None else new


_Grads = tuple[Tensor | None, ...]


class _Watched(Function):
    """The identity on some tensors, whose gradients pass through `on_gradients` together."""

    @staticmethod
    def forward(ctx: FunctionCtx, on_gradients: Callable[[_Grads], _Grads], *tensors: Any) -> Any:
        ctx.on_gradients = on_gradients
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor | None) -> Any:
        return None, *ctx.on_gradients(grads)


def _watched(values: Sequence[Any], on_gradients: Callable[[_Grads], _Grads]) -> tuple[Any, ...]:
    tracked = [x if isinstance(x, Tensor) and x.requires_grad else None for x in values]
    views = _Watched.apply(on_gradients, *tracked)
    return tuple(x if view is None else view for x, view in zip(values, views, strict=True))


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: HookedModule) -> None:
        if recorder := _C.recorder_for(None):
            recorder.refuse(
                f"the backward hooks of a {type(module).__name__} cannot be captured; use"
                " register_hook on its input or output"
            )
        self._module = module
        self._before, self._after = module._listed("backward_pre"), module._listed("backward")
        self._grad_output: _Grads | None = None

    def watch_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._count = len(args)
        self._reaches_arguments = any(isinstance(x, Tensor) and x.requires_grad for x in args)
        return _watched(args, self._on_arguments) if self._after else args

    def watch_result(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            return _watched([result], self._on_results)[0]
        if not isinstance(result, tuple):
            warnings.warn(
                f"the backward hooks of a {type(self._module).__name__} will not run: it returns a"
                f" {type(result).__name__}, and not a Tensor or a tuple",
                stacklevel=4,
            )
            return result
        return getattr(result, "_make", tuple)(_watched(result, self._on_results))

    def _on_results(self, grads: _Grads) -> _Grads:
        for hook in self._before:
            grads = _replaced(hook, grads, hook(self._module, grads))
        self._grad_output = grads if self._after else None
        if not self._reaches_arguments:
            self._on_arguments((None,) * self._count)
        return grads

    def _on_arguments(self, grads: _Grads) -> _Grads:
        # A second derivative can reach the arguments without passing through the results.
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:
            for hook in self._after:
                grads = _replaced(hook, grads, hook(self._module, grads, grad_output))
        return grads


def _replaced(hook: Hook, old: _Grads, new: Any) -> _Grads:
    if new is not None and not (isinstance(new, tuple | list) and len(new) == len(old)):
        found = len(new) if isinstance(new, tuple | list) else f"a {type(new).__name__}"
        raise RuntimeError(
            f"the hook {name_of(hook)} must return None or a tuple of {len(old)} gradients, but"
            f" returned {found}"
        )
    return old if new is None else tuple(new)
