"""Turns a program on one example into a program on a batch of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from proa import ir
from proa.ir import OPS, OpDesc, OpInfo, Program, Size, Value, ops
from proa.transforms._batched_control import BatchedControl
from proa.transforms._custom import batched_custom_gradient
from proa.transforms._fitting import reshaped
from proa.transforms._rewriter import program_pass

_Inputs = tuple[Value | None, ...]


@program_pass
def batch(program: Program, inputs: Collection[int], size: Size, fresh_draws: bool) -> Program:
    """Gives the chosen inputs a first axis of `size`, and so every value that depends on them.

    With `fresh_draws` each example gets random numbers of its own. `program` must have been
    expanded for batching.
    """
    return _Batcher(program, inputs, size, fresh_draws).run()


class _Batcher(BatchedControl):
    def __init__(self, old: Program, inputs: Collection[int], size: Size, fresh: bool) -> None:
        super().__init__(old)
        self.size = size
        self._fresh_draws = fresh
        for position in inputs:
            one = old.inputs[position]
            self.new.inputs[position] = Value((size, *one.shape), one.dtype, name=one.name)
            self.replacements[one] = self.new.inputs[position]

    def rewrite(self, op: OpDesc, inputs: _Inputs) -> Sequence[Value]:
        if op.type == "custom_gradient":
            operands = list(map(self.replacement, op.operands))
            batched = partial(batch, size=self.size, fresh_draws=False)
            return batched_custom_gradient(op, operands, self.size, batched)
        if op.type not in OPS:
            return self.rewrite_control(op)
        info = OPS[op.type]
        flags = [bool(x and y and x.ndim > y.ndim) for x, y in zip(inputs, op.inputs, strict=True)]
        if info.kind == "random" and self._fresh_draws and isinstance(op.descriptor.size, tuple):
            return ir.make(inputs, op.descriptor.replace(size=(self.size, *op.descriptor.size)))
        if not any(flags) and not (info.kind == "random" and self._fresh_draws):
            return super().rewrite(op, inputs)
        if info.kind in ("elementwise", "predicate"):
            results = self._elementwise(op, info, inputs, flags)
        elif info.axes is not None:
            results = self._shifted(op, info, inputs, flags)
        elif info.batch:
            made = info.batch(*info.bind(inputs, op.descriptor), *flags, self.size)
            results = made if isinstance(made, tuple) else (made,)
        elif info.composite:
            return self._through_composite(op)
        else:
            raise NotImplementedError(f"vmap: {op.type} cannot be batched (at {op.source})")
        return [
            reshaped(result, (self.size, *one.shape))
            for result, one in zip(results, op.outputs, strict=True)
        ]

    def _elementwise(
        self, op: OpDesc, info: OpInfo, inputs: _Inputs, flags: list[bool]
    ) -> Sequence[Value]:
        # A batch of 0-d tensors would outrank others in promotion, so the dtype is settled first.
        assert info.promote is not None
        common, rank = info.promote(*op.inputs), op.outputs[0].ndim
        operands = []
        for value, is_batched, (_, type_) in zip(inputs, flags, info.arguments, strict=False):
            assert value is not None
            if type_.name != "MASK" and not value.weak:
                value = ops.cast_to(value, common)
            operands.append(ops.with_example_rank(value, rank) if is_batched else value)
        return ir.make(operands, op.descriptor)

    def _shifted(
        self, op: OpDesc, info: OpInfo, inputs: _Inputs, flags: list[bool]
    ) -> Sequence[Value]:
        # A 0-d example answers to dim 0, so it is given that dimension.
        operands = [
            value and ops.with_example_rank(ops.batched(value, is_batched, self.size), 1)
            for value, is_batched in zip(inputs, flags, strict=True)
        ]
        axes = {name: _shift(getattr(op.descriptor, name)) for name in info.axes or ()}
        return ir.make(operands, op.descriptor.replace(**axes))

    def _through_composite(self, op: OpDesc) -> Sequence[Value]:
        with ir.Builder(ir.Block()) as parts:
            parts.source = op.source
            results = ir.emit_composite(op.inputs, op.descriptor)
        self.rewrite_all(parts.block.ops)
        return [self.replacement(result) for result in results]


def _shift(axes: Any) -> Any:
    return tuple(axis + 1 for axis in axes or (0,)) if isinstance(axes, tuple) else axes + 1
