"""Gathers pointwise nodes into groups, each of which becomes one loop nest.

Two nodes share a loop when one reads the other's whole result in the order in which it was written,
whatever the shapes: the value then stays in a register. Any other read goes through memory.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field

from proa.compiler._body import cost_of
from proa.compiler._nodes import Map, Node, Pointwise, Reduce, sources_of, writers
from proa.compiler._stages import DisjointSets, Edge, assign_phases, assign_stages, run_order
from proa.compiler._views import Buffer, Sizes, View, common_shape

# LLVM's time for one loop body grows faster than its length.
MAX_GROUP_COST = 1500
# What storing a value and loading it again costs, in additions.
_RECOMPUTE_BUDGET = 6


@dataclass(eq=False)
class Group:
    """`outputs` are the nodes whose results reach memory; `inner` has every node by its result."""

    size: int
    outputs: list[Pointwise] = field(default_factory=list)
    inner: dict[Buffer, Map] = field(default_factory=dict)
    breaks: set[int] = field(default_factory=set)

    @property
    def shape(self) -> Sizes:
        shape = common_shape(self.size, self.breaks)
        assert shape is not None
        return shape

    def reads(self) -> list[View]:
        """What it takes from outside."""
        nodes = [*self.inner.values(), *self.outputs]
        return [view for node in nodes for view in node.inputs if view.buffer not in self.inner]


Batch = list[Node]


def fuse(
    nodes: Sequence[Node],
    results: Collection[Buffer],
    batch_key: Callable[[Node], Hashable] = id,
    max_cost: int = MAX_GROUP_COST,
) -> list[Group | Batch]:
    """Groups, and batches of the other nodes, in an order in which they may run.

    Nodes that are ready at the same time and have the same `batch_key` make a batch.
    """
    written = writers(nodes)
    sources = sources_of(nodes)
    # The maps whose results may stay in registers.
    maps = {n.output.buffer: n for n in nodes if isinstance(n, Map) and n.output.is_whole}
    stages = _stages(nodes, sources, written, maps)

    sets: DisjointSets[Hashable] = DisjointSets()
    for position, node in enumerate(nodes):
        if isinstance(node, Pointwise):
            for view in (*node.inputs, *node.outputs):
                if view.in_memory and view.is_whole:
                    sets.join(position, (stages[position], view.buffer))
        else:
            sets.join(position, (stages[position], batch_key(node)))
    parts: list[list[int]] = []
    for members in sets.split(range(len(nodes))):
        parts += _split(nodes, members, max_cost)  # type: ignore[arg-type]
    ordered = [[nodes[position] for position in parts[i]] for i in run_order(parts, sources)]
    # Within a phase the opaque nodes come first, while the values that they read are cached.
    phase_of = {node: phase for node, (phase, _) in zip(nodes, stages, strict=True)}
    ordered.sort(key=lambda part: (phase_of[part[0]], isinstance(part[0], Pointwise)))

    opaque = [node for node in nodes if not isinstance(node, Pointwise)]
    stored = {view.buffer for node in opaque for view in node.inputs}.union(results)
    recomputer = _Recomputer(maps, stored, written)
    read_later = set(results)
    units: list[Group | Batch] = []
    for part in reversed(ordered):
        if not isinstance(part[0], Pointwise):
            read_later.update([view.buffer for node in part for view in node.inputs])
            units.append(part)
        elif (group := _live_group(part, read_later, maps)).outputs:  # type: ignore[arg-type]
            recomputer.extend(group)
            read_later.update([view.buffer for view in group.reads()])
            units.append(group)
    return units[::-1]


def _stages(
    nodes: Sequence[Node],
    sources: Sequence[Sequence[int]],
    written: dict[Buffer, list[int]],
    maps: dict[Buffer, Map],
) -> list[tuple[int, int]]:
    """For each node its phase between opaque nodes, and its stage within that phase."""
    opaque = [not isinstance(node, Pointwise) for node in nodes]
    shrinks = [isinstance(node, Reduce) for node in nodes]
    phases = assign_phases(sources, opaque, shrinks)
    edges = [
        [
            Edge(source, not (view.buffer in maps and view.is_whole))
            for view in node.inputs
            for source in written.get(view.buffer, ())
            if phases[source] == phases[position] and not opaque[source]
        ]
        for position, node in enumerate(nodes)
    ]
    return list(zip(phases, assign_stages(edges, shrinks), strict=True))


def _split(nodes: Sequence[Node], members: list[int], max_cost: int) -> list[list[int]]:
    """Cuts a set of nodes wherever the next one does not fit into the loop of those before it."""
    parts: list[list[int]] = [[]]
    breaks: set[int] = set()
    folds: set[Hashable] = set()
    total = 0
    for position in members:
        node = nodes[position]
        if isinstance(node, Pointwise):
            own_breaks = node.breaks
            own_folds = {_fold_pattern(node)} if isinstance(node, Reduce) else set()
            own_cost = 1 + (cost_of(node.function, node.dtype) if isinstance(node, Map) else 1)
            breaks, folds, total = breaks | own_breaks, folds | own_folds, total + own_cost
            fits = len(folds) < 2 and common_shape(node.output.size, breaks) is not None
            if parts[-1] and (not fits or total > max_cost):
                parts.append([])
                breaks, folds, total = own_breaks, own_folds, own_cost
        parts[-1].append(position)
    return parts


def _fold_pattern(node: Reduce) -> Hashable:
    """Equal for reductions that fold the same points together."""
    blocks = (1, *node.output.breaks())
    return tuple([(n, node.output.distance(n) == 0) for n in blocks])


def _live_group(part: list[Pointwise], read_later: set[Buffer], maps: dict[Buffer, Map]) -> Group:
    group = Group(part[0].output.size)
    read_here: set[Buffer] = set()
    for node in reversed(part):
        buffer = node.output.buffer
        if buffer in read_later:
            group.outputs.append(node)
        elif buffer not in read_here:
            continue
        if buffer in maps:
            group.inner[buffer] = maps[buffer]
        group.breaks |= node.breaks
        read_here.update([view.buffer for view in node.inputs])
    group.outputs.reverse()
    return group


class _Recomputer:
    """Lets a group compute cheap values again from what it reads anyway, so that none is stored."""

    def __init__(
        self, maps: dict[Buffer, Map], stored: set[Buffer], written: dict[Buffer, list[int]]
    ) -> None:
        self._cheap = {
            buffer: node
            for buffer, node in maps.items()
            if buffer not in stored and cost_of(node.function, node.dtype) <= _RECOMPUTE_BUDGET
        }
        self._written = written

    def extend(self, group: Group) -> None:
        reads = group.reads()
        at_hand = {view.buffer for view in reads}
        candidates = at_hand.intersection(self._cheap) - {v.buffer for v in reads if not v.is_whole}
        scattered = at_hand - candidates
        for buffer in sorted(candidates, key=self._written.__getitem__):
            cone = self._cone(buffer, group, at_hand)
            breaks = group.breaks.union(*[node.breaks for node in cone])
            inputs = [view for node in cone for view in node.inputs]
            in_part = {view.buffer for view in inputs if not view.is_whole}
            computed = {node.output.buffer: node for node in cone}
            # A value is either read from memory or computed here, never both.
            clashes = (
                not scattered.isdisjoint(computed)
                or not in_part.isdisjoint(computed)
                or any(other in group.inner for other in in_part)
            )
            if cone and not clashes and common_shape(group.size, breaks) is not None:
                group.inner |= computed
                group.breaks = breaks
                at_hand.update([view.buffer for view in inputs])
                scattered |= in_part

    def _cone(self, root: Buffer, group: Group, at_hand: set[Buffer]) -> list[Map]:
        """The maps that give `root` within the budget, reading one more full buffer at most."""
        cone: dict[Buffer, Map] = {}
        extra: set[Buffer] = set()
        total = 0
        pending = [root]
        while pending:
            buffer = pending.pop()
            if buffer in cone:
                continue
            node = cone[buffer] = self._cheap[buffer]
            total += max(cost_of(node.function, node.dtype), 1)
            for view in node.inputs:
                other = view.buffer
                if other in at_hand or other in group.inner or not view.in_memory:
                    continue
                if other in self._cheap and view.is_whole:
                    pending.append(other)
                elif other.size >= group.size:
                    extra.add(other)
            if total > _RECOMPUTE_BUDGET or len(extra) > 1:
                return []
        return list(cone.values())
