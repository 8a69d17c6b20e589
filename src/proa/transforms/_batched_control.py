"""Control flow on a batch whose examples may each want another way.

A block runs only while some example wants it. The others then repeat that example's work and drop
the result, so no block ever sees values that it was not meant for.
"""

from __future__ import annotations

from collections.abc import Sequence

from proa import ir
from proa.ir import Block, OpDesc, Size, TensorType, Value, ops
from proa.rules.dtypes import int64
from proa.transforms._fitting import reshaped, zeros_of
from proa.transforms._reverse import GradInputs
from proa.transforms._rewriter import Rewriter


class BatchedControl(Rewriter):
    """A value is batched if it has one more dimension than the one that it replaces."""

    size: Size

    def rewrite_control(self, op: OpDesc) -> Sequence[Value]:
        """For an op that no rule describes."""
        operands = list(map(self.replacement, op.operands))
        match op.type:
            case "cond" if operands[0].ndim:
                return self._diverging_cond(op, operands[0], operands[1:])
            case "cond":
                return self._cond(op, operands[0], operands[1:])
            case "while":
                return self._while(op, operands[0], operands[1:])
            case "call":
                return self._deferred_gradient(op, operands)
            case "grad":
                inputs = [self._as_batch(self.replacement(x), x) for x in op.operands]
                return self.add(tuple(inputs), op.descriptor, self._types(op.outputs))
        if any(new.ndim > old.ndim for new, old in zip(operands, op.operands, strict=True)):
            raise _ragged(op)
        return self.add(tuple(operands), op.descriptor, [x.type for x in op.outputs], op.blocks)

    def _types(self, old: Sequence[Value], flags: Sequence[bool] = ()) -> list[TensorType]:
        return [
            TensorType((self.size,) * flag + value.shape, value.dtype)
            for value, flag in zip(old, flags or [True] * len(old), strict=True)
        ]

    def _as_batch(self, new: Value, old: Value, wanted: bool = True) -> Value:
        if not wanted or new.ndim > old.ndim:
            return new
        return ops.expand(ops.cast_to(new, old.dtype), (self.size, *new.shape))

    def _batch_outputs(self, new: Block, old: Block, flags: Sequence[bool]) -> None:
        with self.opening() as tail:
            new.outputs = list(map(self._as_batch, new.outputs, old.outputs, flags))
        new.ops += tail.ops

    def _cond(self, op: OpDesc, pred: Value, operands: list[Value]) -> list[Value]:
        branches = [self.rewritten_block(block, [], operands) for block in op.blocks]
        flags = list(map(max, *map(_flags, branches, op.blocks)))
        for branch, block in zip(branches, op.blocks, strict=True):
            self._batch_outputs(branch, block, flags)
        return list(ir.emit_cond(pred, branches, self._types(op.outputs, flags)).values())

    def _diverging_cond(self, op: OpDesc, pred: Value, operands: list[Value]) -> list[Value]:
        shapes = [[value.shape for value in block.outputs] for block in op.blocks]
        if shapes != [[value.shape for value in op.outputs]] * 2:
            raise _ragged(op)
        types, results = self._types(op.outputs), []
        for block, mask in zip(op.blocks, (pred, ops.logical_not(pred)), strict=True):
            with self.opening() as taken:
                taken.outputs = self._masked(block, mask, operands)
            with self.opening() as skipped:
                skipped.outputs = list(map(zeros_of, types))
            results.append(ir.emit_cond(_any(mask), [taken, skipped], types).values())
        return [_chosen(pred, *pair) for pair in zip(*results, strict=True)]

    def _masked(self, block: Block, mask: Value, arguments: Sequence[Value]) -> list[Value]:
        """The block's outputs as batches, right where `mask` holds. It must hold somewhere."""
        donor = ops.amax(ops.where(mask, ops.iota(self.size), 0), (0,), False)

        def filled(value: Value) -> Value:
            example = ops.gather(value, 0, ops.expand(donor, (1, *value.shape[1:])))
            return _chosen(mask, value, ops.detach(example))

        pairs = zip(arguments, block.inputs, strict=True)
        outputs = self.inlined(block, [filled(x) if x.ndim > one.ndim else x for x, one in pairs])
        return list(map(self._as_batch, outputs, block.outputs))

    def _while(self, op: OpDesc, pred: Value, operands: list[Value]) -> list[Value]:
        (block,), count = op.blocks, len(op.outputs)
        old = block.inputs[:count]
        flags = [new.ndim > one.ndim for new, one in zip(operands, old, strict=False)]
        diverges = pred.ndim > 0
        while not diverges:
            carried = [Value(*type_) for type_ in self._types(old, flags)]
            body = self.rewritten_block(block, carried, operands[count:])
            diverges, *found = _flags(body, block)
            found = list(map(max, found, flags))
            if found == flags and not diverges:
                self._batch_outputs(body, block, [False, *flags])
                starts = list(map(self._as_batch, operands, old, flags))
                types = self._types(op.outputs, flags)
                return list(ir.emit_while(pred, starts, body, types).values())
            flags = found
        return self._diverging_while(op, self._as_batch(pred, op.operands[0]), operands)

    def _diverging_while(self, op: OpDesc, pred: Value, operands: list[Value]) -> list[Value]:
        (block,), count = op.blocks, len(op.outputs)
        if any(x.shape != y.shape for x, y in zip(block.inputs, op.outputs, strict=False)):
            raise _ragged(op)
        starts = [pred, *map(self._as_batch, operands, block.inputs[:count])]
        running, *carried = inputs = [Value(*start.type) for start in starts]
        with self.opening(inputs) as body:
            goes_on, *nexts = self._masked(block, running, [*carried, *operands[count:]])
            goes_on = ops.logical_and(running, goes_on)
            kept = [_chosen(running, *pair) for pair in zip(nexts, carried, strict=True)]
            body.outputs = [_any(goes_on), goes_on, *kept]
        return list(ir.emit_while(_any(pred), starts, body, [x.type for x in starts]).values())[1:]

    def _deferred_gradient(self, op: OpDesc, operands: list[Value]) -> Sequence[Value]:
        """Each example gets its own copy of the targets, and so its own gradient."""
        (block,) = op.blocks
        targets = GradInputs.of(block.ops[-1]).targets
        arguments = [
            self._as_batch(new, one, one in targets)
            for new, one in zip(operands, block.inputs, strict=True)
        ]
        new = self.rewritten_block(block, [Value(*x.type, weak=x.weak) for x in arguments], [])
        return self.add(tuple(arguments), op.descriptor, self._types(op.outputs), (new,))


def _flags(new: Block, old: Block) -> list[bool]:
    return [x.ndim > one.ndim for x, one in zip(new.outputs, old.outputs, strict=True)]


def _any(mask: Value) -> Value:
    return ops.gt(ops.sum(ops.cast(mask, int64), (0,), False), 0)


def _chosen(mask: Value, value: Value, other: Value) -> Value:
    return ops.where(reshaped(mask, mask.shape + (1,) * (value.ndim - 1)), value, other)


def _ragged(op: OpDesc) -> NotImplementedError:
    return NotImplementedError(
        f"vmap: {op.type} gives a size that may differ between the examples (at {op.source})"
    )
