"""Fuses and tiles the ops of a program, and describes the result as loops. Internal.

docs/compiler.md walks through the stages.
"""

from proa.compiler._from_ops import GraphBuilder
from proa.compiler._loops import Call, TiledCall
from proa.compiler._partition import claim_for_tiles, partition
from proa.compiler._pipeline import schedule_block
from proa.compiler._support import is_fusible, why_not_generated
from proa.compiler._views import Buffer, View

PRODUCTS = frozenset(GraphBuilder.PRODUCTS)

__all__ = [
    "PRODUCTS",
    "Buffer",
    "Call",
    "TiledCall",
    "View",
    "claim_for_tiles",
    "is_fusible",
    "partition",
    "schedule_block",
    "why_not_generated",
]
