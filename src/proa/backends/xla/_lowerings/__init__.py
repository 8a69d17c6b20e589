"""How each op is printed. An op that has no lowering here is printed as its composite."""

from proa.backends.xla._lowerings import (  # noqa: F401
    convolution,
    elementwise,
    factorizations,
    gamma,
    indexing,
    movement,
    ordering,
    pooling,
    products,
    random,
    recurrence,
    reductions,
)
from proa.backends.xla._lowerings.table import LOWERINGS, Lowering, Site

__all__ = ["LOWERINGS", "Lowering", "Site"]
