"""Gives calls their machine code. Equal kernels are compiled once in a process."""

from __future__ import annotations

import threading
from typing import NamedTuple

from proa import _debug
from proa._debug import Level
from proa.compiler._loops import Accumulate, Call, Kernel, Nest, Project, TiledCall
from proa.compiler._target import Target
from proa.compiler._views import View
from proa.compiler.llvm import _native
from proa.compiler.llvm._nest import print_nest
from proa.compiler.llvm._products import print_accumulate, print_project
from proa.compiler.llvm._tile_loop import TASK_ARGUMENT, print_tile_loop, tile_table


class Linked(NamedTuple):
    """What the runtime launches. The code stays loaded for the life of the process."""

    address: int
    pointers: list[View]
    arguments: list[int]
    row_multiple: int
    scratch_bytes: int = 0
    task_argument: int | None = None  # the argument that is to be each task's index


_loaded: dict[Kernel | None, _native.Code] = {}  # None is the tile loop
_lock = threading.Lock()


def link(call: Call | TiledCall) -> Linked:
    if isinstance(call, Call):
        return Linked(_address(call.kernel), call.pointers, call.arguments, call.row_multiple)
    table = tile_table(call, [_address(step.kernel) for step in call.steps])
    return Linked(
        _address(None),
        table.pointers,
        table.arguments,
        call.tile_rows,
        table.scratch_bytes,
        TASK_ARGUMENT,
    )


def print_kernel(kernel: Kernel | None, target: Target) -> str:
    match kernel:
        case Nest():
            return print_nest(kernel)
        case Project():
            return print_project(kernel, target)
        case Accumulate():
            return print_accumulate(kernel, target)
    return print_tile_loop()


def _address(kernel: Kernel | None) -> int:
    with _lock:
        code = _loaded.get(kernel)
        if code is None:
            target = _native.host_target()
            text = print_kernel(kernel, target)
            _debug.show(Level.CODE, f"kernel {len(_loaded)}, for {target.name}", lambda: text)
            code = _loaded[kernel] = _native.load_object(_native.compile_object(text, target))
    return code.address
