"""Where OpMakers put their ops."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Self

from proa.ir._descriptor import BaseDescriptor
from proa.ir._op_info import OPS
from proa.ir._program import Block, OpDesc, SourceLine, TensorType, Value


class _Active(threading.local):
    def __init__(self) -> None:
        self.stack: list[Builder] = []


_active = _Active()


class Builder:
    """Inside `with Builder(block)`, the OpMakers of `proa.ir.ops` append to that block.

    A subclass that overrides `add` sees every op first, and may answer with other values.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.source: SourceLine | None = None

    def __enter__(self) -> Self:
        _active.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.stack.pop()

    def add(
        self,
        inputs: tuple[Value | None, ...],
        descriptor: BaseDescriptor,
        types: Sequence[TensorType],
        blocks: tuple[Block, ...] = (),
    ) -> tuple[Value, ...]:
        """Appends an op whose result types are already known."""
        outputs = tuple([Value(shape, dtype) for shape, dtype in types])
        op = OpDesc(descriptor.op_type, inputs, outputs, descriptor, self.source, blocks)
        for output in outputs:
            output.producer = op
        self.block.ops.append(op)
        return outputs


def current_builder() -> Builder | None:
    return _active.stack[-1] if _active.stack else None


def emit(
    inputs: tuple[Value | None, ...],
    descriptor: BaseDescriptor,
    types: Sequence[TensorType],
    blocks: tuple[Block, ...] = (),
) -> tuple[Value, ...]:
    """`Builder.add`, on the innermost builder."""
    if not _active.stack:
        raise RuntimeError(f"{descriptor.op_type}: no program is being built")
    return _active.stack[-1].add(inputs, descriptor, types, blocks)


def make(inputs: Sequence[Value | None], descriptor: BaseDescriptor) -> tuple[Value, ...]:
    """Checks and emits the op of any rule, given its descriptor."""
    info = OPS[descriptor.op_type]
    return emit(tuple(inputs), *info.infer(*info.bind(inputs, descriptor)))


def emit_composite(inputs: Sequence[Value | None], descriptor: BaseDescriptor) -> tuple[Value, ...]:
    """Emits an op's composite in its place. The parts may have composites of their own."""
    info = OPS[descriptor.op_type]
    assert info.composite is not None
    results = info.composite(*info.bind(inputs, descriptor))
    return results if isinstance(results, tuple) else (results,)
