"""What ops need from one another: values, and the fresh symbols in their sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from proa.ir._control import RUNTIME_OPS
from proa.ir._program import OpDesc, Value
from proa.ir._sizes import fresh_names, symbols_in


def symbols_of_values(values: Iterable[Value]) -> set[str]:
    return symbols_in([(value.shape, value.number) for value in values])


def symbols_of(op: OpDesc) -> set[str]:
    """Every symbol that the op or its blocks mention."""
    found = symbols_in(op.descriptor.values()) | symbols_of_values([*op.operands, *op.outputs])
    for block in op.blocks:
        found.update(symbols_of_values(block.outputs), *map(symbols_of, block.ops))
    return found


def definitions(ops: Sequence[OpDesc]) -> dict[OpDesc, set[str]]:
    """The fresh symbols that each op is the first to give a value."""
    found: dict[OpDesc, set[str]] = {}
    known: set[str] = set()
    for op in ops:
        if op.type in RUNTIME_OPS or op.blocks:
            names = {name for output in op.outputs for name in fresh_names(output.shape)} - known
            if names:
                found[op] = names
                known |= names
    return found


def live_ops(
    ops: Sequence[OpDesc], results: Sequence[Value]
) -> tuple[list[OpDesc], set[Value | None]]:
    """The ops that `results` need, in order, and the values that those ops and the results read."""
    defined = definitions(ops)
    live: set[Value | None] = set(results)
    symbols = symbols_of_values(results) if defined else set()
    kept = []
    for op in reversed(ops):
        if not live.isdisjoint(op.outputs) or (op in defined and defined[op] & symbols):
            live.update(op.inputs)
            kept.append(op)
            if defined:
                symbols |= symbols_of(op)
    return kept[::-1], live
