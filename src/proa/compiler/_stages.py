"""Orders and splits a graph whose vertices are numbered in an order in which they may run."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)


class Edge(NamedTuple):
    source: int
    is_barrier: bool  # whether the source has to be in an earlier stage


def assign_stages(
    edges: Sequence[Sequence[Edge]], eager: Sequence[bool], floors: Sequence[int] = ()
) -> list[int]:
    """The earliest stage for an eager vertex or one that nothing reads; otherwise the latest."""
    stages = list(floors) or [0] * len(edges)
    for vertex, incoming in enumerate(edges):
        stages[vertex] = max([stages[vertex], *[stages[s] + barrier for s, barrier in incoming]])
    latest: dict[int, int] = {}
    for vertex in reversed(range(len(edges))):
        if not eager[vertex]:
            stages[vertex] = latest.get(vertex, stages[vertex])
        for source, barrier in edges[vertex]:
            needed = stages[vertex] - barrier
            latest[source] = min(latest.get(source, needed), needed)
    return stages


def assign_phases(
    sources: Sequence[Sequence[int]],
    opaque: Sequence[bool],
    shrinks: Sequence[bool],
    floors: Sequence[int] = (),
) -> list[int]:
    """Stages that start with their opaque vertices.

    The others wait until they are needed, so that their results are short-lived. Those that free
    more than they fill do not wait: the ones marked `shrinks`, and sums of opaque results.
    """
    readers = [0] * len(sources)
    for incoming in sources:
        for source in incoming:
            readers[source] += 1
    holds_memory: list[bool] = []
    eager = []
    for vertex, incoming in enumerate(sources):
        freed = sum([holds_memory[source] and readers[source] == 1 for source in incoming])
        holds_memory.append(opaque[vertex] or freed > 0)
        eager.append(opaque[vertex] or shrinks[vertex] or freed > 1)
    edges = [[Edge(s, opaque[vertex]) for s in found] for vertex, found in enumerate(sources)]
    return assign_stages(edges, eager, floors)


def run_order(parts: Sequence[Sequence[int]], sources: Sequence[Iterable[int]]) -> list[int]:
    """Orders the parts of a partition of the vertices, keeping close to the vertices' order."""
    part_of = {vertex: index for index, part in enumerate(parts) for vertex in part}
    followers: list[list[int]] = [[] for _ in parts]
    waiting = []
    for index, part in enumerate(parts):
        earlier = {part_of[source] for vertex in part for source in sources[vertex]} - {index}
        waiting.append(len(earlier))
        for other in earlier:
            followers[other].append(index)
    ready = sorted((min(part), i) for i, part in enumerate(parts) if waiting[i] == 0)
    order = []
    while ready:
        _, index = heapq.heappop(ready)
        order.append(index)
        for follower in followers[index]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                heapq.heappush(ready, (min(parts[follower]), follower))
    assert len(order) == len(parts), "the parts depend on each other in a cycle"
    return order


class DisjointSets(Generic[T]):
    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        parents = self._parents
        while (parent := parents.get(item, item)) != item:
            parents[item] = item = parents.get(parent, parent)
        return item

    def join(self, first: T, second: T) -> None:
        self._parents[self.find(first)] = self.find(second)

    def split(self, items: Iterable[T]) -> list[list[T]]:
        """`items` by set, in their order."""
        sets: dict[T, list[T]] = {}
        for item in items:
            sets.setdefault(self.find(item), []).append(item)
        return list(sets.values())
