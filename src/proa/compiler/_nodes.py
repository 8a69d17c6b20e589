"""The compiler's graph. Views have turned into strides here, so every node does real work.

A list of nodes is in an order in which they may run. Several nodes may write disjoint parts of one
buffer; each element is written once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from proa.compiler._views import Buffer, View
from proa.ir import OpDesc
from proa.rules.dtypes import DType


@dataclass(eq=False, slots=True)
class Node:
    """Work that fusion does not look into, unless it is a `Pointwise`."""

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    op: OpDesc | None  # the op that it comes from

    @property
    def output(self) -> View:
        (only,) = self.outputs
        return only


@dataclass(eq=False, slots=True)
class Pointwise(Node):
    """Visits every point of one shape, which all its views have."""

    @property
    def breaks(self) -> set[int]:
        return {block for view in (*self.inputs, *self.outputs) for block in view.breaks()}


@dataclass(eq=False, slots=True)
class Map(Pointwise):
    """An elementwise op computed in `dtype`; without a `function`, a copy that converts."""

    function: str | None = None
    dtype: DType | None = None


@dataclass(eq=False, slots=True)
class Reduce(Pointwise):
    """Folds its input with an elementwise op, along the axes where the output's stride is 0."""

    combine: str


@dataclass(eq=False, slots=True)
class Matmul(Node):
    """The product of two matrices."""


def copy(source: View, target: View, op: OpDesc | None = None) -> Map:
    return Map((source,), (target,), op)


def writers(nodes: Sequence[Node]) -> dict[Buffer, list[int]]:
    """The positions of the nodes that write each buffer."""
    found: dict[Buffer, list[int]] = {}
    for position, node in enumerate(nodes):
        for buffer in {view.buffer for view in node.outputs}:
            found.setdefault(buffer, []).append(position)
    return found


def sources_of(nodes: Sequence[Node]) -> list[list[int]]:
    """For each node, the positions of those whose results it reads."""
    written = writers(nodes)
    return [list({i for view in n.inputs for i in written.get(view.buffer, ())}) for n in nodes]


def pruned(nodes: Sequence[Node], results: Iterable[Buffer]) -> list[Node]:
    """The nodes that `results` depend on."""
    needed = set(results)
    kept = []
    for node in reversed(nodes):
        if any(view.buffer in needed for view in node.outputs):
            needed.update([view.buffer for view in node.inputs])
            kept.append(node)
    return kept[::-1]
