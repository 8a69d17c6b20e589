"""Splits a program into blocks for the compiler, and the ops that run between them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from proa.compiler._from_ops import GraphBuilder, shape_of
from proa.compiler._nodes import Matmul, Node, sources_of
from proa.compiler._regions import worthwhile_regions
from proa.compiler._rows import Region
from proa.compiler._stages import DisjointSets, assign_phases, run_order
from proa.compiler._support import has_fusible_parts, is_fusible, is_pick, is_product
from proa.compiler._views import allocate
from proa.ir import OPS, Block, CallDescriptor, OpDesc, Program, Value

_SLIGHT_TERMS = 4096
_SMALL_ELEMENTS = 1 << 14
_LAST_PHASE = 1 << 30


def claim_for_tiles(
    program: Program, fusible: Collection[OpDesc], offered: Collection[OpDesc]
) -> dict[OpDesc, int]:
    """The ops among `offered` that are better generated with the `fusible` ones.

    Each comes with the phase that it has to wait for, to be in one block with all of its region.
    """
    if not any(map(is_product, offered)):
        return {}
    candidates = {op for op in offered if is_product(op) or is_pick(op) or has_fusible_parts(op)}
    given = [*program.inputs, *program.constants]
    builder = GraphBuilder({value: allocate(shape_of(value), value.dtype) for value in given})
    for op in program.ops:
        if op in candidates or op in fusible or _is_view(op):
            builder.add(op)
        else:
            builder.add_opaque(op)
    nodes = worthwhile_regions(builder.nodes, [builder.view(v).buffer for v in program.results])
    regions = {i: node for i, node in enumerate(nodes) if isinstance(node, Region)}
    if not regions:
        return {}

    tiled = {form.op for region in regions.values() for form in region.forms}
    left = {n.op for n in nodes if n.op and n.op not in fusible and not _is_slight(n, n.op, tiled)}
    opaque = [node.op in left for node in nodes]
    phases = assign_phases(sources_of(nodes), opaque, [True] * len(nodes))
    claimed = dict.fromkeys(candidates - left, 0)
    for position, region in reversed(regions.items()):
        claimed |= {f.op: phases[position] for f in region.forms if f.op and f.op in claimed}
    return claimed


def _is_slight(node: Node, op: OpDesc, tiled: Collection[OpDesc | None]) -> bool:
    """Whether a node of an op that is not fusible may as well be a plain loop.

    A product may if it takes less than a call would, or stands for many rows that are the same.
    """
    if not isinstance(node, Matmul):
        beside_tiles = op in tiled and (is_pick(op) or node.output.size <= _SLIGHT_TERMS)
        return is_product(op) or _is_view(op) or beside_tiles
    left, right = node.inputs
    hoisted = left.shape[0] == 1 and any(size != 1 for size in op.operands[0].shape[:-1])
    return hoisted or left.shape[0] * right.size <= _SLIGHT_TERMS


def partition(program: Program, taken: Mapping[OpDesc, int]) -> list[OpDesc]:
    """The program's ops in an order that runs, with those that are `taken` moved into `call` ops.

    A block is as much as can run without a break, and `taken` gives each op's earliest phase. Ops
    that cost nothing, the views and those without operands, are repeated wherever they are needed.
    """
    free = {
        op.outputs[0]: op for op in program.ops if _is_view(op) or (op in taken and not op.inputs)
    }
    roots: dict[Value, Value] = {}
    for value, op in free.items():
        if op.inputs:
            roots[value] = roots.get(op.operands[0], op.operands[0])
    outside = [v for op in program.ops if op not in taken and not _is_view(op) for v in op.operands]
    demanded = {roots.get(value, value) for value in (*outside, *program.results)}

    # An op without operands counts as work only where something outside the blocks reads it.
    ops = [
        op
        for op in program.ops
        if not _is_view(op) and (op not in taken or op.inputs or op.outputs[0] in demanded)
    ]
    made_by = {value: position for position, op in enumerate(ops) for value in op.outputs}
    sources = []
    for op in ops:
        read = {roots.get(value, value) for value in op.operands}
        sources.append(
            [made_by[v] for v in read if v in made_by and not (op in taken and v in free)]
        )
    updates = _updates(program, taken)
    parts = _parts(ops, sources, taken, updates)
    part_of = {position: index for index, part in enumerate(parts) for position in part}
    for position, op in enumerate(ops):
        if op in taken:
            read = {roots.get(value, value) for value in op.operands} - free.keys()
            demanded.update(
                v for v in read if v in made_by and part_of[made_by[v]] != part_of[position]
            )

    views = {value: op for value, op in free.items() if op.inputs}
    ordered: list[OpDesc] = []
    placed: set[Value] = set()
    is_update = [any(ops[position] in updates for position in part) for part in parts]
    for index in sorted(run_order(parts, sources), key=is_update.__getitem__):
        members = [ops[position] for position in parts[index]]
        if members[0] not in taken:
            ordered += [*_chains(members[0].operands, views, placed), members[0]]
        elif (call := _call(members, free, demanded)).outputs:
            ordered.append(call)
    return ordered + _chains(program.results, views, placed)


def _is_view(op: OpDesc) -> bool:
    return op.type in OPS and OPS[op.type].strides is not None


def _updates(program: Program, taken: Collection[OpDesc]) -> set[OpDesc]:
    """The ops that only turn the old values of written inputs into new ones, as an optimizer's do.

    They run last, when nothing can fail any more, so that they may store straight into the inputs.
    """
    if all(math.prod(shape_of(value)) <= _SMALL_ELEMENTS for value in program.write_backs):
        return set()
    from_targets = set(program.write_backs)
    for op in program.ops:
        if not from_targets.isdisjoint(op.operands):
            from_targets.update(op.outputs)
    updates: set[OpDesc] = set()
    needed_sooner: set[Value] = set(program.outputs)
    for op in reversed(program.ops):
        pointwise = op in taken and is_fusible(op) and OPS[op.type].combine is None
        if not (pointwise or _is_view(op)) or not needed_sooner.isdisjoint(op.outputs):
            needed_sooner.update(op.operands)
        elif op.outputs[0] in from_targets:
            updates.add(op)
    return updates


def _parts(
    ops: Sequence[OpDesc],
    sources: Sequence[Sequence[int]],
    taken: Mapping[OpDesc, int],
    updates: Collection[OpDesc],
) -> list[list[int]]:
    opaque = [op not in taken for op in ops]
    # What is claimed for tiles does not wait, so that a region stays together.
    eager = [op in taken and (OPS[op.type].combine is not None or not is_fusible(op)) for op in ops]
    floors = [_LAST_PHASE if op in updates else taken.get(op, 0) for op in ops]
    phases = assign_phases(sources, opaque, eager, floors)
    sets: DisjointSets[int] = DisjointSets()
    for position, found in enumerate(sources):
        for source in found:
            if phases[source] == phases[position] and not opaque[source]:
                sets.join(position, source)
    # Siblings that read one value may share a loop.
    first_readers: dict[tuple[int, int], int] = {}
    for position, found in enumerate(sources):
        for source in found if not opaque[position] else ():
            sets.join(position, first_readers.setdefault((phases[position], source), position))
    # Each block has a fixed cost to compile, and small ones hold little memory however they run.
    first_small: dict[int, int] = {}
    for first, *rest in sets.split(range(len(ops))):
        sizes = [math.prod(shape_of(ops[i].outputs[0])) for i in (first, *rest) if not opaque[i]]
        if sizes and max(sizes) <= _SMALL_ELEMENTS:
            sets.join(first, first_small.setdefault(phases[first], first))
    return sets.split(range(len(ops)))


def _chains(
    values: Sequence[Value], makers: dict[Value, OpDesc], placed: set[Value]
) -> list[OpDesc]:
    """The ops of `makers`, each with at most one operand, that `values` still need."""
    ops: list[OpDesc] = []
    for value in values:
        chain = []
        while value in makers and value not in placed:
            placed.add(value)
            chain.append(makers[value])
            value = next(iter(makers[value].operands), value)
        ops += reversed(chain)
    return ops


def _call(members: list[OpDesc], free: dict[Value, OpDesc], demanded: set[Value]) -> OpDesc:
    block = Block()
    placed: set[Value] = set()
    for op in members:
        if op.outputs[0] in free:
            block.ops += _chains(op.outputs, free, placed)
        else:
            block.ops += [*_chains(op.operands, free, placed), op]
    own = {value for op in block.ops for value in op.outputs}
    read = dict.fromkeys(value for op in block.ops for value in op.operands)
    block.inputs = [value for value in read if value not in own and value.number is None]
    block.outputs = [value for op in members for value in op.outputs if value in demanded]
    inputs, outputs = tuple(block.inputs), tuple(block.outputs)
    return OpDesc("call", inputs, outputs, CallDescriptor("fused"), members[0].source, (block,))
