"""Orders ops so that few borders lie between memories, since values are copied at each."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from proa.ir import OpDesc
from proa.runtime._backend import Backend, HostBackend

Scheduled: TypeAlias = list[tuple[OpDesc, Backend]]


class Run(NamedTuple):
    """Consecutive ops in one memory: a backend's own, or without one the host's."""

    memory: Backend | None
    ops: Scheduled


def runs_of(scheduled: Scheduled, last: Backend | None) -> list[Run]:
    """Of two orders with as few borders, the better is the one that ends in the memory `last`."""
    memories = [None if isinstance(backend, HostBackend) else backend for _, backend in scheduled]
    distinct = list(dict.fromkeys(memories))
    if len(distinct) < 2:
        return [Run(memory, scheduled) for memory in distinct]
    orders = [_greedy(scheduled, memories, first) for first in distinct]
    return min(orders, key=lambda runs: len(runs) + (runs[-1].memory is not last))


def _greedy(
    scheduled: Scheduled, memories: Sequence[Backend | None], memory: Backend | None
) -> list[Run]:
    """Stays in a memory for as long as any of its ops is ready."""
    maker = {value: index for index, (op, _) in enumerate(scheduled) for value in op.outputs}
    readers: dict[int, list[int]] = defaultdict(list)
    ready: dict[Backend | None, list[int]] = defaultdict(list)
    waits = []
    for index, (op, _) in enumerate(scheduled):
        needed = {maker[value] for value in op.operands if value in maker}
        waits.append(len(needed))
        for earlier in needed:
            readers[earlier].append(index)
        if not needed:
            ready[memories[index]].append(index)
    runs = []
    while any(ready.values()):
        if not ready[memory]:
            memory = memories[min(heap[0] for heap in ready.values() if heap)]
        runs.append(Run(memory, []))
        while ready[memory]:
            index = heapq.heappop(ready[memory])
            runs[-1].ops.append(scheduled[index])
            for reader in readers[index]:
                waits[reader] -= 1
                if not waits[reader]:
                    heapq.heappush(ready[memories[reader]], reader)
    return runs
