"""Finds a parameter whose gradient nobody would average."""

from __future__ import annotations

from proa.autograd import _recorder
from proa.autograd._hooks import watcher_of
from proa.nn._module import Module
from proa.nn._parameter import Parameter


class Coverage:
    """It holds the model, which `compile` would take for a callback if it were an argument."""

    def __init__(self, model: Module) -> None:
        self._model = model

    def left_out(self) -> str | None:
        """The name of the first. A compiled function asks again before each call."""
        return _recorder.constant(lambda: _first_left_out(self._model))


def _first_left_out(model: Module) -> str | None:
    # Each forward pass comes here, and `named_parameters` takes several times as long.
    modules, seen = [("", model)], {id(model)}
    for prefix, module in modules:
        for name, (role, member) in module._members.items():
            if role == "module" and member is not None and id(member) not in seen:
                seen.add(id(member))
                modules.append((f"{prefix}{name}.", member))
            elif role == "parameter" and _is_left_out(member):
                return prefix + name
    return None


def _is_left_out(member: object) -> bool:
    """What `functional_call` puts in a parameter's place is the caller's business."""
    if not isinstance(member, Parameter) or watcher_of(member):
        return False
    with _recorder.paused():
        return member.requires_grad
