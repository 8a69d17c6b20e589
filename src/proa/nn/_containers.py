"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, SupportsIndex, TypeVar, overload

from proa._C import Tensor
from proa.nn._module import Module, Role
from proa.nn._parameter import Parameter

T = TypeVar("T")


class _Holder(Module, Generic[T]):
    _role: ClassVar[Role] = "module"

    def _put(self, name: str, item: T) -> None:
        self._register(name, item, self._role)


class _OfParameters(_Holder[Tensor]):
    _role = "parameter"

    def _put(self, name: str, item: Tensor) -> None:
        super()._put(name, item if isinstance(item, Parameter) else Parameter(item))

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): {item.dtype} of shape {tuple(item.shape)}"
            for name, item in self._own(self._role).items()
        )


class _List(_Holder[T]):
    """Behaves as a list of the members that have one role."""

    def _name_at(self, index: SupportsIndex) -> str:
        names = list(self._own(self._role))
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(
                f"index {index} is out of range for a {type(self).__name__} of length {len(names)}"
            )
        return names[index]

    def _renumber(self, items: list[T]) -> None:
        for name in self._own(self._role):
            delattr(self, name)
        self.extend(items)

    def _slice(self, named: dict[str, T]) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._own(self._role))

    def __iter__(self) -> Iterator[T]:
        return iter(self._own(self._role).values())

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(dict(list(self._own(self._role).items())[index]))
        return self._members[self._name_at(index)][1]

    def __setitem__(self, index: SupportsIndex, item: T) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[T]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[T]) -> Self:
        joined = self[:0]
        return joined.extend(self).extend(items)

    def append(self, item: T, /) -> Self:
        number = len(self)
        while str(number) in self._members:  # a slice of a Sequential keeps its members' names
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[T], /) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: T, /) -> Self:
        *items, added = self.append(item)
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, index: int = -1, /) -> T:
        item = self[index]
        del self[index]
        return item


class Sequential(_List[Module]):
    """Calls its modules in turn. They are given one by one, or as a single dict of named ones."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named: Mapping[Any, Any] = {str(number): item for number, item in enumerate(modules)}
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            named = modules[0]
        for name, module in named.items():
            self.add_module(name, module)

    def _slice(self, named: dict[str, Module]) -> Sequential:
        return Sequential(named)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List[Module]):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _slice(self, named: dict[str, Module]) -> ModuleList:
        return ModuleList(named.values())


class ParameterList(_OfParameters, _List[Tensor]):
    """A list of parameters. A plain tensor that is put in becomes one."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _slice(self, named: dict[str, Tensor]) -> ParameterList:
        return ParameterList(named.values())


_Named = Mapping[str, T] | Iterable[tuple[str, T]]


class _Dict(_Holder[T]):
    """Behaves as a dict of the members that have one role."""

    def __getitem__(self, key: str) -> T:
        if key not in self:
            raise KeyError(key)
        item: T = self._members[key][1]
        return item

    def __setitem__(self, key: str, item: T) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str) -> bool:
        return self._role_of(key) == self._role

    def keys(self) -> KeysView[str]:
        return self._own(self._role).keys()

    def values(self) -> ValuesView[T]:
        return self._own(self._role).values()

    def items(self) -> ItemsView[str, T]:
        return self._own(self._role).items()

    def update(self, items: _Named[T] | Self, /) -> None:
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> T:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            delattr(self, key)


class ModuleDict(_Dict[Module]):
    """A dict whose modules count as children."""

    def __init__(self, modules: _Named[Module] | Self | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_OfParameters, _Dict[Tensor]):
    """A dict of parameters. A plain tensor that is put in becomes one."""

    def __init__(self, parameters: _Named[Tensor] | Self | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, items: _Named[Tensor] | Self, /) -> None:
        # As in PyTorch, whose optimizer states go by position, a plain dict is sorted.
        super().update(sorted(items.items()) if type(items) is dict else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self._own(self._role).get(key, default)

    def setdefault(self, key: str, default: Tensor) -> Tensor:
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(self)
