"""From a block of ops to the calls that compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from proa import _debug
from proa._debug import Level
from proa.compiler._from_ops import GraphBuilder
from proa.compiler._fusion import Group, fuse
from proa.compiler._loops import Call, TiledCall
from proa.compiler._nests import schedule
from proa.compiler._nodes import pruned
from proa.compiler._regions import form_regions
from proa.compiler._rows import Region
from proa.compiler._target import Target
from proa.compiler._tiles import schedule_region
from proa.compiler._views import Buffer, View
from proa.ir import Block


class Schedule(NamedTuple):
    """Any buffer of a call that is neither an input nor among `outputs` is a temporary."""

    calls: list[Call | TiledCall]
    outputs: list[Buffer]  # contiguous, one for each of the block's


def schedule_block(block: Block, inputs: Sequence[View], target: Target, threads: int) -> Schedule:
    """Takes a block of concrete shapes whose ops are fusible or claimed for tiles."""
    builder = GraphBuilder(dict(zip(block.inputs, inputs, strict=True)))
    for op in block.ops:
        builder.add(op)
    outputs = [view.buffer for view in builder.materialize(block.outputs)]
    nodes = form_regions(pruned(builder.nodes, outputs), outputs)
    calls: list[Call | TiledCall] = []
    for unit in fuse(nodes, outputs):
        if isinstance(unit, Group):
            calls += schedule(unit, target, threads)
        else:
            (region,) = unit
            assert isinstance(region, Region)
            calls += schedule_region(region, target, threads)
    _debug.show(Level.LOOPS, "loops", lambda: "\n".join(map(str, calls)))
    return Schedule(calls, outputs)
