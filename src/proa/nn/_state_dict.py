"""A module's state as a dict of tensors, and the way back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from proa._C import Tensor
from proa.autograd import no_grad
from proa.nn._hooks import HookedModule
from proa.nn._parameter import Parameter

if TYPE_CHECKING:
    from proa.nn._module import Module

T = TypeVar("T")
_EXTRA_STATE = "_extra_state"  # the key of what a subclass's `get_extra_state` gives


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class StatefulModule(HookedModule):
    """The part of `Module` that saves and loads its members."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name, on the module's own memory."""
        state = {} if destination is None else destination
        for hook in self._listed("state_dict_pre"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in present(self._own("module")):
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._listed("state_dict"):
            if hook(self, state, prefix, {}) is not None:
                raise RuntimeError(
                    "state_dict: a hook must change the dict in place, not return one"
                )
        return state

    def _persistent(self) -> Iterator[tuple[str, Tensor]]:
        return present(self._own("parameter") | self._own("buffer"))

    # PyTorch code overrides these two, to add to or rename its module's entries.

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in self._persistent():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Only prepares `state_dict`: no value is copied until all are known to fit."""
        reports = missing_keys, unexpected_keys, error_msgs
        for hook in self._listed("load_state_dict_pre"):
            hook(self, state_dict, prefix, local_metadata, strict, *reports)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies the values in, or with `assign` takes the given tensors in place of its own.

        If anything does not fit, nothing is changed, unless a hook may yet excuse a key.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, not {type(state_dict).__name__}")
        state, keys = dict(state_dict), IncompatibleKeys([], [])
        faults: list[str] = []
        places: dict[str, tuple[Module, str]] = {}
        modules = list(self.named_modules(remove_duplicate=False))
        for path, module in modules:
            prefix = path and f"{path}."
            module._load_from_state_dict(state, prefix, {}, strict, *keys, faults)
            places |= {prefix + name: (module, name) for name, _ in module._persistent()}
            if hasattr(module, "set_extra_state"):
                places[prefix + _EXTRA_STATE] = (module, _EXTRA_STATE)
        keys.missing_keys.extend(key for key in places if key not in state)
        keys.unexpected_keys.extend(key for key in state if key not in places)
        shared = [(key, *place) for key, place in places.items() if key in state]
        for key, module, name in shared:
            if name != _EXTRA_STATE:
                faults += _misfits(key, state[key], getattr(module, name))
        # Children's hooks run before their parents'.
        hooks = [
            (hook, module)
            for _, module in sorted(modules, key=lambda x: -len(x[0] and x[0].split(".")))
            for hook in module._listed("load_state_dict")
        ]
        if faults or not hooks:
            self._check_fit(keys, strict, faults)
        for key, module, name in shared:
            module._load(name, state[key], assign)
        for hook, module in hooks:
            if hook(module, keys) is not None:
                raise RuntimeError("load_state_dict: a hook must change the keys in place")
        self._check_fit(keys, strict, [])
        return keys

    def _check_fit(self, keys: IncompatibleKeys, strict: bool, faults: list[str]) -> None:
        found = zip(("missing", "unexpected"), keys, strict=True)
        if (
            faults := [f"{kind} keys: {names}" for kind, names in found if strict and names]
            + faults
        ):
            heading = f"load_state_dict: the state does not fit this {type(self).__name__}:"
            raise RuntimeError("\n  ".join([heading, *faults]))

    def _load(self, name: str, value: Any, assign: bool) -> None:
        if name == _EXTRA_STATE:
            self.set_extra_state(value)
        elif not assign:
            with no_grad():
                getattr(self, name).copy_(value)
        elif isinstance(own := getattr(self, name), Parameter):
            parameter = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(self, name, parameter.requires_grad_(own.requires_grad))
        else:
            setattr(self, name, value)


def _misfits(key: str, value: object, own: Tensor) -> Iterator[str]:
    if not isinstance(value, Tensor):
        yield f"{key!r} must be a Tensor, not {type(value).__name__}"
    elif value.shape != own.shape:
        yield (
            f"size mismatch for {key!r}: the state has shape {tuple(value.shape)}, "
            f"but the module {tuple(own.shape)}"
        )


def present(members: Mapping[str, T | None]) -> Iterator[tuple[str, T]]:
    return ((name, member) for name, member in members.items() if member is not None)
