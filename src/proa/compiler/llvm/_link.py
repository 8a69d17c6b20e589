"""Gives calls their machine code. Equal kernels share it, while it is in use or recent."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proa import _debug
from proa._debug import Level
from proa._forks import llvm_lock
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
    """What the runtime launches. The code stays loaded for as long as `owner` lives."""

    address: int
    pointers: list[View]
    arguments: list[int]
    row_multiple: int
    owner: object
    scratch_bytes: int = 0
    task_argument: int | None = None  # the argument that is to be each task's index


class _Module:
    """Lives as long as any of the kernels that were loaded together."""


@dataclass(eq=False)
class _Loaded:
    address: int
    module: _Module


_MOST_IDLE_KERNELS = 1024

# None is the tile loop.
_addresses: MutableMapping[Kernel | None, _Loaded] = weakref.WeakValueDictionary()
_recent: OrderedDict[_Loaded, None] = OrderedDict()  # kept loaded, though no plan may need them
_unused: list[_native.Code] = []  # unloading must wait for the lock, as all use of LLVM does


def link(calls: Sequence[Call | TiledCall]) -> list[Linked]:
    kernels: list[Kernel | None] = []
    for call in calls:
        kernels += [call.kernel] if isinstance(call, Call) else [None, *_step_kernels(call)]
    loaded = iter(_load(kernels))
    linked = []
    for call in calls:
        own = next(loaded)
        if isinstance(call, Call):
            linked.append(
                Linked(own.address, call.pointers, call.arguments, call.row_multiple, own)
            )
        else:
            steps = [next(loaded) for _ in call.steps]
            pointers, arguments, scratch = tile_table(call, [step.address for step in steps])
            launch = own.address, pointers, arguments, call.row_multiple
            linked.append(Linked(*launch, [own, *steps], scratch, TASK_ARGUMENT))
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


def _load(kernels: Sequence[Kernel | None]) -> list[_Loaded]:
    """The new kernels share a module, since each module has a fixed cost."""
    with llvm_lock:
        found = [_addresses.get(kernel) for kernel in kernels]
        new = dict.fromkeys([kernel for kernel, x in zip(kernels, found, strict=True) if not x])
        if new:
            _unused.clear()
            target = _native.host_target()
            named = {f"kernel{number}": kernel for number, kernel in enumerate(new)}
            with _debug.timed(f"compiled {len(new)} kernels for {target.name}"):
                code = _native.load_object(_object_file(named, target), list(named))
            weakref.finalize(module := _Module(), _unused.append, code)
            added = [_Loaded(address, module) for address in code.addresses]
            _addresses.update(zip(new, added, strict=True))
        loaded = [x or _addresses[kernel] for kernel, x in zip(kernels, found, strict=True)]
        for each in loaded:
            _recent[each] = None
            _recent.move_to_end(each)
        while len(_recent) > _MOST_IDLE_KERNELS:
            _recent.popitem(last=False)
        return loaded
