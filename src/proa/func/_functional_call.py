"""Calls a module with other parameters and buffers than its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from proa._C import Tensor
from proa.functions import stack
from proa.nn import Module

_Named = Mapping[str, Tensor]
_Seat = tuple[Module, str]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: _Named | Sequence[_Named],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the named tensors standing in for the module's own.

    With `tie_weights`, one name of a shared tensor stands for all. With `strict`, every parameter
    and buffer must be given. A name that the module lacks is always an error.
    """
    given = _merged(parameter_and_buffer_dicts)
    seats = dict(_seats(module, ""))
    own = {name: getattr(owner, key) for name, (owner, key) in seats.items()}
    if unknown := given.keys() - seats.keys():
        raise ValueError(f"functional_call: the module has no parameter or buffer {min(unknown)!r}")
    if tie_weights:
        given = _tied(given, own)
    if strict and (missing := [x for x in own if x not in given and own[x] is not None]):
        raise ValueError(f"functional_call: no tensor is given for {missing}")
    try:
        for name, tensor in given.items():
            _seat(*seats[name], tensor)
        arguments = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*arguments, **(kwargs or {}))
    finally:
        for name in given:
            _seat(*seats[name], own[name])


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The models' parameters, and their buffers, stacked into new leaves for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ValueError("stack_module_state: expected some modules, of one class and in one mode")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    if any(state.keys() != states[0].keys() for state in states):
        raise ValueError("stack_module_state: the modules' tensors differ in their names")
    return {
        name: stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
        for name, first in states[0].items()
    }


def _seat(owner: Module, key: str, tensor: Tensor | None) -> None:
    # Not setattr, which would insist on a Parameter.
    owner._seat(key, tensor, owner._members[key][0])


def _merged(dicts: _Named | Sequence[_Named]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for named in [dicts] if isinstance(dicts, Mapping) else dicts:
        if not isinstance(named, Mapping):
            raise TypeError(
                f"functional_call: expected dicts of tensors, not {type(named).__name__}"
            )
        for name, tensor in named.items():
            if name in merged:
                raise ValueError(f"functional_call: {name!r} is in more than one dict")
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"functional_call: {name!r} is a {type(tensor).__name__}, no Tensor"
                )
            merged[name] = tensor
    return merged


def _seats(module: Module, prefix: str) -> Iterator[tuple[str, _Seat]]:
    """Where each parameter and buffer is kept, under every name that leads to it."""
    for key in (*module._parameters, *module._buffers):
        yield prefix + key, (module, key)
    for name, child in module._modules.items():
        if child is not None:
            yield from _seats(child, f"{prefix}{name}.")


def _tied(given: dict[str, Tensor], own: dict[str, Tensor | None]) -> dict[str, Tensor]:
    stand_ins: dict[int, str] = {}
    for name in given:
        first = stand_ins.setdefault(id(own[name]), name) if own[name] is not None else name
        if given[first] is not given[name]:
            raise ValueError(f"functional_call: {first!r} and {name!r} are tied, but differ here")
    return given | {x: given[stand_ins[id(own[x])]] for x in own if id(own[x]) in stand_ins}
