"""Sequences and optionals. They are lists and Nones during import, and leave no op."""

from __future__ import annotations

import numpy as np

import proa
from proa._C import Tensor
from proa.onnx._node import Node, converter
from proa.onnx._ops.shapes import pieces
from proa.onnx._values import Item, Known, as_tensor


def _sequence(node: Node) -> list[Item]:
    items = node.item(0)
    if not isinstance(items, list):
        raise TypeError("input 0 must be a sequence")
    return list(items)


def _position(node: Node, input: int, most: int) -> int:
    """Counted from the start, and `most` if the input is left out."""
    (position,), length = node.ints(input) or [most], len(_sequence(node))
    if not -length <= position <= most or most < 0:
        raise IndexError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@converter("SequenceEmpty", "SequenceConstruct")
def construct(node: Node) -> list[Item]:
    return list(node.inputs)


@converter("SequenceLength")
def length(node: Node) -> Known:
    return Known(np.int64(len(_sequence(node))))


@converter("SequenceAt")
def at(node: Node) -> Item:
    items = _sequence(node)
    return items[_position(node, 1, len(items) - 1)]


@converter("SequenceInsert")
def insert(node: Node) -> list[Item]:
    items = _sequence(node)
    items.insert(_position(node, 2, len(items)), node.item(1))
    return items


@converter("SequenceErase")
def erase(node: Node) -> list[Item]:
    items = _sequence(node)
    del items[_position(node, 1, len(items) - 1)]
    return items


@converter("ConcatFromSequence")
def concat(node: Node) -> Tensor:
    join = proa.stack if node.attr("new_axis") else proa.cat
    return join(list(map(as_tensor, _sequence(node))), node.attr("axis"))


@converter("SplitToSequence")
def split(node: Node) -> list[Tensor]:
    x, axis = node.tensor(0), node.axis(node.attr("axis"))
    if node.has(1) and node.shape(1):
        return pieces(x, axis, node.sizes(1))
    if not node.has(1) and not node.attr("keepdims"):
        return list(proa.unbind(x, axis))
    return list(proa.split(x, (node.ints(1) or [1])[0], axis))


@converter("SequenceMap")
def map_over(node: Node) -> tuple[list[Item], ...]:
    rows = [
        node.run(node.attr("body"), [x[i] if isinstance(x, list) else x for x in node.inputs])
        for i in range(len(_sequence(node)))
    ]
    return tuple([row[position] for row in rows] for position in range(node.output_count))


@converter("Optional")
def optional(node: Node) -> Item:
    return node.item(0)


@converter("OptionalHasElement")
def has_element(node: Node) -> Known:
    return Known(np.bool_(node.has(0)))


@converter("OptionalGetElement")
def get_element(node: Node) -> Item:
    if not node.has(0):
        raise ValueError("the optional has no element")
    return node.item(0)
