"""The processor that code is scheduled for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int  # that hold vectors
    panel_vectors: int = 3  # of rows, that a product takes at once; a tile has a multiple of them


SSE2 = Target("sse2", 16, 16)
AVX2 = Target("avx2", 32, 16)
AVX512 = Target("avx512", 64, 32)
NEON = Target("neon", 16, 32)
