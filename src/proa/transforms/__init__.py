"""Passes over programs. Each returns a new program with inputs and results in the same positions.

Gradients are expanded first: they follow the identity of values, which `simplify` does not keep.
"""

from proa.transforms._arrivals import arrivals
from proa.transforms._batching import batch
from proa.transforms._decompose import decompose
from proa.transforms._expand import expand_gradients
from proa.transforms._inference import optimize
from proa.transforms._products import vjp_program
from proa.transforms._rehearsal import Rehearsal
from proa.transforms._resize import resized
from proa.transforms._rewriter import without_dead_code
from proa.transforms._simplify import simplify
from proa.transforms._specialize import check_sizes, size_checks, specialize

__all__ = [
    "Rehearsal",
    "arrivals",
    "batch",
    "check_sizes",
    "decompose",
    "expand_gradients",
    "optimize",
    "resized",
    "simplify",
    "size_checks",
    "specialize",
    "vjp_program",
    "without_dead_code",
]
