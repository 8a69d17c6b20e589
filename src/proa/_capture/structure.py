"""Takes the tensors out of nested arguments and results, and puts them back."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Hashable, Sequence
from operator import is_
from typing import Any, NamedTuple

import optree

from proa._C import Tensor
from proa._size import Size
from proa.rules.dtypes import DType

# A function can see the order of a dict, so the order is part of the structure.
NAMESPACE = "proa"
_ORDERED = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_ORDERED.__enter__()

_PLAIN = (int, float, bool, str, type(None))  # their repr tells their type too
_IMMUTABLE = (*_PLAIN, bytes, DType, Size, range, enum.Enum, numbers.Number)


class _Identity:
    """Stands in a key for an object that can change, and keeps its id from being used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def is_immutable(value: object) -> bool:
    return isinstance(value, _IMMUTABLE) or type(value).__name__ in ("device", "bool", "bool_")


def same(a: Any, b: Any) -> bool:
    """Numbers, text and sequences of them by value; everything else by identity."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, (str, bytes)):
        return bool(a == b)
    return isinstance(a, numbers.Number) and repr(a) == repr(b)


def _key(leaf: object) -> Hashable:
    return (id(type(leaf)), repr(leaf)) if is_immutable(leaf) else _Identity(leaf)


class Structure(NamedTuple):
    """A nest of lists, tuples and dicts, with None in place of each tensor."""

    tree: optree.PyTreeSpec
    leaves: list[Any]
    positions: list[int]

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        leaves = list(self.leaves)
        for position, tensor in zip(self.positions, tensors, strict=True):
            leaves[position] = tensor
        return self.tree.unflatten(leaves)

    def key(self) -> Hashable:
        # None is no leaf of a tree, so here it can only mean a tensor.
        return self.tree, *[leaf if leaf is None else _key(leaf) for leaf in self.leaves]


def tensors_and_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Tensor], Hashable]:
    """The tensors of a call, as `take_apart` orders them, and a key for all else about it."""
    tensors: list[Tensor] = []
    key: list[Hashable] = [len(args), *kwargs]
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            tensors.append(value)
            key.append(None)
        elif type(value) in _PLAIN:
            key.append(repr(value))
        else:
            inner, structure = take_apart(value)
            tensors += inner
            key.append(structure.key())
    return tensors, tuple(key)


def take_apart(nest: Any) -> tuple[list[Tensor], Structure]:
    leaves, tree = optree.tree_flatten(nest, namespace=NAMESPACE)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    tensors = [leaves[position] for position in positions]
    for position in positions:
        leaves[position] = None
    return tensors, Structure(tree, leaves, positions)
