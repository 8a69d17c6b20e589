"""A program under construction, as differentiation sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import or_

from proa import ir
from proa.ir import OPS, OpDesc, Value, gradient_inputs, ops
from proa.transforms._fitting import broadcast_to


def carriers(op: OpDesc) -> list[Value]:
    """The inputs that a gradient of `op`'s outputs reaches."""
    inputs = [op.inputs[position] for position in gradient_inputs(op)]
    return [value for value in inputs if value is not None]


def ancestors(values: Iterable[Value], *, differentiably: bool) -> set[OpDesc]:
    """The ops that `values` are computed from, or only those that their gradients reach."""
    found: set[OpDesc] = set()
    pending = list(values)
    while pending:
        op = pending.pop().producer
        if op is not None and op not in found:
            found.add(op)
            pending += carriers(op) if differentiably else op.operands
    return found


def spread_masks(
    listed: Iterable[OpDesc],
    masks: dict[Value, int],
    carriers_of: Callable[[OpDesc], list[Value]] = carriers,
) -> None:
    """Gives each output the bits of the values that its gradient reaches, through blocks too."""
    for op in listed:
        if op.type in ir.CONTROL_FLOW:
            found = _masks_through_blocks(op, [masks.get(x, 0) for x in op.operands[1:]])
        else:
            reached = 0
            for carrier in carriers_of(op):
                reached |= masks.get(carrier, 0)
            found = [reached] * len(op.outputs)
        for output, mask in zip(op.outputs, found, strict=True):
            masks[output] = masks.get(output, 0) | mask


def block_masks(block: ir.Block, given: Sequence[int]) -> list[int]:
    """Those of the block's outputs, given those of its inputs."""
    masks = dict(zip(block.inputs, given, strict=True))
    spread_masks(block.ops, masks)
    return [masks.get(x, 0) if x.dtype.is_floating_point else 0 for x in block.outputs]


def _masks_through_blocks(op: OpDesc, given: list[int]) -> list[int]:
    if op.type == "cond":
        return list(map(or_, *(block_masks(block, given) for block in op.blocks)))
    count = len(op.outputs)
    while (found := list(map(or_, block_masks(op.blocks[0], given)[1:], given))) != given[:count]:
        given = found + given[count:]
    return found


class Tape:
    """Finds the ops between values, and opens composites where they stand.

    It owns the block's ops: opening one hands its output values over to its parts.
    """

    def __init__(self, block: ir.Block, defers: bool = False) -> None:
        """If it `defers`, the gradient of an op with blocks is a `call` that asks for it."""
        self.defers = defers
        self._block = block
        self._counted = 0
        self._places: dict[OpDesc, tuple[int, ...]] = {}
        self._parts: dict[OpDesc, list[OpDesc]] = {}
        self.carriers = functools.cache(carriers)

    def between(self, values: Iterable[Value], targets: Collection[Value]) -> list[OpDesc]:
        """The ops through which `values` depend differentiably on `targets`, in order."""
        for position in range(self._counted, len(self._block.ops)):
            self._places[self._block.ops[position]] = (position,)
        self._counted = len(self._block.ops)
        places = self._places
        earliest = min((places[t.producer] if t.producer else () for t in targets), default=())
        upstream: set[OpDesc] = set()
        pending = list(values)
        while pending:
            op = pending.pop().producer
            if op is not None and op not in upstream and places.get(op, ()) > earliest:
                upstream.add(op)
                pending += self.carriers(op)
        reached, found = set(targets), []
        for op in sorted(upstream, key=places.__getitem__):
            if not reached.isdisjoint(self.carriers(op)):
                reached.update(op.outputs)
                found.append(op)
        return found

    def differentiable_between(
        self, values: Sequence[Value], targets: Collection[Value]
    ) -> list[OpDesc]:
        """`between`, once each op there that has no gradient of its own is opened."""
        while True:
            found = self.between(values, targets)
            closed = [op for op in found if op.type in OPS and OPS[op.type].gradient is None]
            if not closed:
                return found
            for op in closed:
                self._open(op)

    def _open(self, op: OpDesc) -> None:
        with ir.Builder(ir.Block()) as builder:
            builder.source = op.source
            parts = builder.block.ops
            results = ir.emit_composite(op.inputs, op.descriptor)
            for output, result in zip(op.outputs, results, strict=True):
                result = broadcast_to(result, output.type)
                if len(results) > 1 or not parts or parts[-1].outputs != (result,):
                    ops.clone(result)
                parts[-1].outputs = (output,)
                output.producer = parts[-1]
        self._parts[op] = parts
        self._places.update((part, (*self._places[op], i)) for i, part in enumerate(parts))

    def finish(self) -> None:
        """Puts the parts of opened ops in their places in the block."""
        self._block.ops = list(self._flattened(self._block.ops))

    def hand_over(self, block: ir.Block) -> None:
        """As `finish`, for ops that have been moved from the end of the tape to another block."""
        block.ops = list(self._flattened(block.ops))
        self._counted = min(self._counted, len(self._block.ops))

    def _flattened(self, listed: list[OpDesc]) -> Iterator[OpDesc]:
        for op in listed:
            if op in self._parts:
                yield from self._flattened(self._parts[op])
            else:
                yield op
