"""Takes the tensors out of nested arguments and results, and puts them back."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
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


def take_apart(nest: Any) -> tuple[list[Tensor], Structure]:
    leaves, tree = optree.tree_flatten(nest, namespace=NAMESPACE)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    tensors = [leaves[position] for position in positions]
    for position in positions:
        leaves[position] = None
    return tensors, Structure(tree, leaves, positions)
