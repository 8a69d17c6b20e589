"""Programs that are built first and run later, with the same functions that run eagerly."""

from proa._capture.control import cond, while_loop
from proa.ir import PRIMITIVES
from proa.static._executor import Executor
from proa.static._program import Program, data, decompose, gradients, program_guard, simplify

__all__ = [
    "PRIMITIVES",
    "Executor",
    "Program",
    "cond",
    "data",
    "decompose",
    "gradients",
    "program_guard",
    "simplify",
    "while_loop",
]
