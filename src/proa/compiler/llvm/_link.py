"""Gives calls their machine code. Equal kernels are compiled once in a process."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proa import _debug
from proa._debug import Level
from proa.compiler import _cache
from proa.compiler._loops import Accumulate, Call, Kernel, Nest, Project, TiledCall, Transpose
from proa.compiler._target import Target
from proa.compiler._views import View
from proa.compiler.llvm import _native
from proa.compiler.llvm._function import Function, module_text
from proa.compiler.llvm._nest import print_nest
from proa.compiler.llvm._products import print_accumulate, print_project
from proa.compiler.llvm._tile_loop import TASK_ARGUMENT, print_tile_loop, tile_table
from proa.compiler.llvm._transpose import print_transpose


class Linked(NamedTuple):
    """What the runtime launches. The code stays loaded for the life of the process."""

    address: int
    pointers: list[View]
    arguments: list[int]
    row_multiple: int
    scratch_bytes: int = 0
    task_argument: int | None = None  # the argument that is to be each task's index


_addresses: dict[Kernel | None, int] = {}  # None is the tile loop
_modules: list[_native.Code] = []
_lock = threading.RLock()

# A fork waits for a compilation in another thread, whose locks the child could never release.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def link(calls: Sequence[Call | TiledCall]) -> list[Linked]:
    kernels: list[Kernel | None] = []
    for call in calls:
        kernels += [call.kernel] if isinstance(call, Call) else [None, *_step_kernels(call)]
    addresses = iter(_load(kernels))
    linked = []
    for call in calls:
        address = next(addresses)
        if isinstance(call, Call):
            linked.append(Linked(address, call.pointers, call.arguments, call.row_multiple))
        else:
            pointers, arguments, scratch = tile_table(call, [next(addresses) for _ in call.steps])
            linked.append(
                Linked(address, pointers, arguments, call.row_multiple, scratch, TASK_ARGUMENT)
            )
    return linked


def print_module(kernels: Mapping[str, Kernel | None], target: Target) -> str:
    return module_text({name: _print(kernel, target) for name, kernel in kernels.items()})


def _step_kernels(call: TiledCall) -> list[Kernel]:
    return [step.kernel for step in call.steps]


def _print(kernel: Kernel | None, target: Target) -> Function:
    match kernel:
        case Nest():
            return print_nest(kernel)
        case Project():
            return print_project(kernel, target)
        case Accumulate():
            return print_accumulate(kernel, target)
        case Transpose():
            return print_transpose(kernel)
    return print_tile_loop()


def _object_file(kernels: Mapping[str, Kernel | None], target: Target) -> bytes:
    _debug.show(Level.CODE, "LLVM IR", lambda: print_module(kernels, target))
    return _cache.cached(
        repr((kernels, target, _native.toolchain())),
        lambda: _native.compile_object(print_module(kernels, target), target),
    )


def _load(kernels: Sequence[Kernel | None]) -> list[int]:
    """The kernels' addresses. The new ones share a module, since each module has a fixed cost."""
    with _lock:
        new = dict.fromkeys([kernel for kernel in kernels if kernel not in _addresses])
        if new:
            target = _native.host_target()
            named = {f"kernel{number}": kernel for number, kernel in enumerate(new)}
            with _debug.timed(f"compiled {len(new)} kernels for {target.name}"):
                code = _native.load_object(_object_file(named, target), list(named))
            _modules.append(code)
            _addresses.update(zip(new, code.addresses, strict=True))
        return [_addresses[kernel] for kernel in kernels]
