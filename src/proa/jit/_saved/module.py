"""A saved program as a Module. `proa.compile` converts this file, and so guards what it reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from proa._C import Tensor
from proa.jit._nests import field_names
from proa.jit._numbers import fixed
from proa.jit._saved.archive import Archive
from proa.nn import Module


class SavedModule(Module):
    """What `proa.jit.load` gives. Its children only hold the parameters and buffers."""

    def __init__(self, archive: Archive, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._archive = archive
        for key, role in archive.members.items():
            *path, name = key.split(".")
            owner: Module = self
            for word in path:
                if owner._role_of(word) != "module":
                    _add(owner, word, Module(), "module")
                owner = getattr(owner, word)
            _add(owner, name, tensors[key], role)
        self.train(archive.training)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        routine = self._archive.routine(self.training)
        members = [member(self, key) for key in routine.members]
        return routine.run(_plain(args), _plain(kwargs), members)

    def extra_repr(self) -> str:
        return repr(self._archive.routine(self._archive.training))


def member(module: Module, key: str) -> Any:
    found: Any = module
    for word in key.split("."):
        found = getattr(found, word)
    return found


def _add(owner: Module, name: str, value: object, role: Any) -> None:
    """A member may hide a public method, as it can in any module, but none that a call needs."""
    is_needed = name.startswith("_") or name in ("forward", "train", "children", "named_children")
    if not name or name in vars(owner) or (is_needed and hasattr(owner, name)):
        raise ValueError(f"a {role} cannot be called {name!r:.40}")
    owner._assign(name, value, role)


def _plain(nest: Any) -> Any:
    """Reads all of a nest, here where that is guarded. A dataclass becomes a dict."""
    if isinstance(nest, Tensor):
        return nest
    if isinstance(nest, list | tuple):
        return [_plain(item) for item in nest]
    if isinstance(nest, Mapping):
        return {key: _plain(nest[key]) for key in nest}
    if (names := field_names(nest)) is not None:
        return {name: _plain(getattr(nest, name)) for name in names}
    return fixed(nest)
