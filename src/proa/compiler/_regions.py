"""Finds the regions that run a tile of rows at a time, and decides whether that pays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from proa.compiler import _costs
from proa.compiler._from_ops import as_loops
from proa.compiler._nodes import Matmul, Node, Reduce, pruned, sources_of, writers
from proa.compiler._row_ranges import mask_row_ranges
from proa.compiler._rows import (
    Region,
    RowSum,
    batch_size,
    by_rows,
    keeps_rows,
    row_inputs,
    streams_per_row,
)
from proa.compiler._stages import DisjointSets, run_order
from proa.compiler._totals import merge_totals
from proa.compiler._views import Buffer, View, whole


def worthwhile_regions(nodes: Sequence[Node], results: Collection[Buffer]) -> Sequence[Node]:
    """`nodes` with a `Region` wherever tiles are faster than the kernel library's products."""
    return _with_regions(pruned(nodes, results), results, _pays)


def form_regions(nodes: Sequence[Node], results: Collection[Buffer]) -> list[Node]:
    """Replaces every product, with all that can share its tiles, by a `Region`."""
    tiled = merge_totals(_with_regions(nodes, results, lambda region: True), results)
    return [part for n in tiled for part in (as_loops(n) if isinstance(n, Matmul) else [n])]


def _pays(region: Region) -> bool:
    crossing = sum([view.size for view in _fetched(region.forms)])
    totals = {form.output.buffer for form in region.forms if isinstance(form, RowSum)}
    crossing += sum([view.size for view in region.outputs if view.buffer not in totals])
    return _costs.tiled(region.forms, region.rows, crossing) < _costs.untiled(region.forms)


def _fetched(forms: Iterable[Node]) -> set[View]:
    """What the forms read by rows from outside."""
    own = {form.output.buffer for form in forms}
    views = [view for form in forms for view in row_inputs(form) if view.strides[0]]
    return {view.narrowed() for view in views if view.buffer not in own}


def _with_regions(
    nodes: Sequence[Node], results: Collection[Buffer], accept: Callable[[Region], bool]
) -> Sequence[Node]:
    seeds = _seeds(nodes)
    batches = set(seeds.values())
    nodes = pruned(mask_row_ranges(nodes, batches), results)

    def priority(rows: int) -> tuple[int, int]:
        """The largest batch goes first, but after those that could take its products as streams."""
        return -max(batch for batch in batches if streams_per_row(batch, rows)), rows

    for rows in sorted(batches, key=priority):
        own = [buffer for buffer, batch in seeds.items() if batch == rows]
        nodes = _RegionFinder(nodes, rows, own).rewrite(results, accept)
    return nodes


def _seeds(nodes: Sequence[Node]) -> dict[Buffer, int]:
    """The results that a region may grow from, each with its number of rows.

    They are those of products, and of reductions over groups of a product's rows, such as the atoms
    of each molecule. A tile of whole groups holds such a reduction too.
    """
    products = [node for node in nodes if isinstance(node, Matmul) and node.output.shape[0] > 1]
    seeds = {node.output.buffer: batch_size(node) for node in products}
    batches = set(seeds.values())
    for total in [node.output for node in nodes if isinstance(node, Reduce)]:
        if len(total.shape) > 1 and total.strides[0] and not total.strides[1]:
            groups, members = total.shape[:2]
            if groups * members in batches and streams_per_row(groups * members, groups):
                seeds[total.buffer] = groups
    return seeds


class _RegionFinder:
    """Works on buffers, since all the nodes that write one have to be in the same region."""

    def __init__(self, nodes: Sequence[Node], rows: int, seeds: Iterable[Buffer]) -> None:
        self._nodes = nodes
        self._rows = rows
        written = writers(nodes)
        self._positions = {b: written[b][-1] for b in sorted(written, key=lambda b: written[b][-1])}
        self._writers = {buffer: [nodes[i] for i in written[buffer]] for buffer in self._positions}
        self._forms: dict[Buffer, list[Node]] = {}  # of the members
        # What each buffer reads: row by row from a member, and otherwise.
        self._by_row: dict[Buffer, set[Buffer]] = {}
        self._other: dict[Buffer, set[Buffer]] = {}
        self._joined: DisjointSets[Buffer] = DisjointSets()
        self._find_members(seeds)

    def _find_members(self, seeds: Iterable[Buffer]) -> None:
        """The members are joined to a seed by values that keep their rows."""
        capable: dict[Buffer, list[Node]] = {}
        for buffer, nodes in self._writers.items():
            each = [by_rows(node, self._rows) for node in nodes]
            if all(each):
                capable[buffer] = [form for forms in each for form in forms]

        def is_by_row(view: View) -> bool:
            forms = capable.get(view.buffer)
            return forms is not None and not isinstance(forms[0], RowSum) and keeps_rows(view)

        sets = self._joined
        for buffer, forms in capable.items():
            by_row, other = self._by_row[buffer], self._other[buffer] = set[Buffer](), set[Buffer]()
            for form in forms:
                count = len(row_inputs(form))
                for position, view in enumerate(form.inputs):
                    (by_row if position < count and is_by_row(view) else other).add(view.buffer)
            for source in by_row:
                sets.join(buffer, source)
        seeded = {sets.find(buffer) for buffer in seeds if buffer in capable}
        self._forms = {
            buffer: forms for buffer, forms in capable.items() if sets.find(buffer) in seeded
        }
        for buffer, nodes in self._writers.items():
            if buffer not in self._forms:
                self._by_row[buffer] = set()
                self._other[buffer] = {view.buffer for node in nodes for view in node.inputs}

    def _by_stage(self) -> list[list[Buffer]]:
        """What needs all the rows of a member comes at least one stage after it."""
        stages: dict[Buffer, int] = {}
        for buffer in self._writers:
            later = [stages[b] + (b in self._forms) for b in self._other[buffer] if b in stages]
            stages[buffer] = max([*later, *[stages[b] for b in self._by_row[buffer]]], default=0)
        by_stage: list[list[Buffer]] = [[] for _ in range(max(stages.values()) + 1)]
        for buffer, stage in stages.items():
            by_stage[stage].append(buffer)
        return by_stage

    def rewrite(
        self, results: Collection[Buffer], accept: Callable[[Region], bool]
    ) -> Sequence[Node]:
        if not self._forms:
            return self._nodes
        needed = set(results)  # in memory
        placed: dict[Node, int] = {}
        for stage in reversed(self._by_stage()):
            for members in self._components([b for b in stage if b in self._forms], needed):
                region = self._region(members, needed)
                if region is not None and accept(region):
                    placed[region] = self._positions[members[0]]
                    needed.update([view.buffer for view in region.inputs])
                else:
                    self._keep(members, needed, placed)
            self._keep([b for b in stage if b not in self._forms], needed, placed)
        nodes = sorted(placed, key=placed.__getitem__)
        return [nodes[i] for i in run_order([[i] for i in range(len(nodes))], sources_of(nodes))]

    def _keep(self, buffers: list[Buffer], needed: set[Buffer], placed: dict[Node, int]) -> None:
        for buffer in reversed(buffers):
            if buffer in needed:
                placed.update(dict.fromkeys(self._writers[buffer], self._positions[buffer]))
                needed |= self._by_row[buffer] | self._other[buffer]

    def _components(self, members: list[Buffer], needed: set[Buffer]) -> list[list[Buffer]]:
        live: set[Buffer] = set()
        for buffer in reversed(members):
            if buffer in needed or buffer in live:
                live.add(buffer)
                live |= self._by_row[buffer]
        return self._joined.split([buffer for buffer in members if buffer in live])

    def _region(self, members: list[Buffer], needed: set[Buffer]) -> Region | None:
        if not any(isinstance(self._writers[buffer][0], Matmul) for buffer in members):
            return None
        outputs = tuple([whole(buffer, (buffer.size,)) for buffer in members if buffer in needed])
        inside = {*members, *self._recomputed(members)}
        ordered = sorted(inside, key=self._positions.__getitem__)
        read = {source for buffer in ordered for source in self._by_row[buffer] - inside}
        read.update([source for buffer in ordered for source in self._other[buffer]])
        inputs = tuple([whole(buffer, (buffer.size,)) for buffer in read])
        forms = [form for buffer in ordered for form in self._forms[buffer]]
        return Region(inputs, outputs, None, self._rows, forms)

    def _recomputed(self, members: list[Buffer]) -> set[Buffer]:
        """All that `members` need from earlier stages, if repeating it is cheaper than storing."""
        earlier = {source for buffer in members for source in self._by_row[buffer]} - set(members)
        budget = _costs.round_trip(sum([buffer.size for buffer in earlier]))
        pending = list(earlier)
        while pending:
            buffer = pending.pop()
            budget -= sum(map(_costs.arithmetic, self._forms[buffer]))
            if budget < 0:
                return set()
            pending += self._by_row[buffer] - earlier
            earlier |= self._by_row[buffer]
        return earlier
