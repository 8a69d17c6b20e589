"""Schedules fused loops for an OpenCL device, and prints them as OpenCL C."""

from proa.compiler._body import program_of
from proa.compiler._halves import narrowing
from proa.compiler.opencl._grid import NARROW_LIMIT, Grid, GridCall, GridTarget, Spread, ceil_div
from proa.compiler.opencl._instructions import c_type, function, prelude
from proa.compiler.opencl._kernel import print_kernel
from proa.compiler.opencl._schedule import missing_dtype, schedule_block, schedule_copy

__all__ = [
    "NARROW_LIMIT",
    "Grid",
    "GridCall",
    "GridTarget",
    "Spread",
    "c_type",
    "ceil_div",
    "function",
    "missing_dtype",
    "narrowing",
    "prelude",
    "print_kernel",
    "program_of",
    "schedule_block",
    "schedule_copy",
]
