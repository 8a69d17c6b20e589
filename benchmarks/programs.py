"""Figures about what a compiled Proa function really runs."""

from __future__ import annotations

from math import prod
from typing import Any


def matmul_flops(program: Any) -> int:
    """Two for each multiply-add in the matrix products of a program with concrete sizes."""
    products = [op for op in program.walk() if op.type in ("matmul", "linear")]
    return sum(2 * prod(op.outputs[0].shape) * op.inputs[0].shape[-1] for op in products)


def program_facts(compiled: Any) -> dict[str, float]:
    """Of the latest program, as the runtime has it once gradients are expanded and simplified."""
    import proa.runtime

    network = proa.runtime.load(compiled.programs[-1])
    return {
        "programs": len(compiled.programs),
        "workloads": len(network.workloads),
        "flops": matmul_flops(network.program),
        "bytes": network.arena_bytes + network.scratch_bytes,
    }
