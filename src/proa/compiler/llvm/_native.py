"""From LLVM IR text to an object file, and from an object file to an address."""

from __future__ import annotations

import functools
import itertools
import os
import platform
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from proa.compiler._target import AVX2, AVX512, NEON, SSE2, Target

# By the names that PROA_ISA takes, from the lowest. Each level needs the features of those below.
_X86_LEVELS = {
    "baseline": (SSE2, ()),
    "avx2": (AVX2, ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")),
    "avx512": (AVX512, ("avx512f", "avx512vl", "avx512dq", "avx512bw", "avx512cd")),
}
_CPUS = {SSE2: "x86-64", AVX2: "x86-64-v3", AVX512: "x86-64-v4", NEON: "generic"}

# A linker keeps some kilobytes of each library that it has ever had.
_LIBRARIES_PER_LINKER = 32

_library_numbers = itertools.count()


class Code(NamedTuple):
    addresses: list[int]
    owner: object  # the code is unloaded when this is freed


@functools.cache
def host_target() -> Target:
    """The best that this processor has, or a lower one named by PROA_ISA."""
    allowed = os.environ.get("PROA_ISA") or "avx512"
    if allowed not in _X86_LEVELS:
        raise ValueError(f"PROA_ISA must be baseline, avx2 or avx512, but is {allowed}")
    if platform.machine().lower() in ("aarch64", "arm64"):
        return NEON
    features = llvm.get_host_cpu_features()
    best = SSE2
    for name, (target, needed) in _X86_LEVELS.items():
        if not all(features.get(feature) for feature in needed):
            break
        best = target
        if name == allowed:
            break
    return best


@functools.cache
def toolchain() -> tuple[object, ...]:
    """What machine code depends on, beyond its IR and its target."""
    features = llvm.get_host_cpu_features().flatten()
    return llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple(), features


def compile_object(text: str, target: Target) -> bytes:
    """The object file of a module. It depends only on the arguments and on LLVM's version."""
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return bytes(machine.emit_object(module))


def load_object(image: bytes, names: Sequence[str]) -> Code:
    """Links an object file into this process, which gives it libm, and finds its functions."""
    library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name in names:
        library.export_symbol(name)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    tracker = library.link(linker, f"proa{number}")
    tracker.linker = linker  # which must outlive it
    return Code([tracker[name] for name in names], tracker)


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=_CPUS[target], opt=2, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    _machine(host_target())
    return llvm.create_lljit_compiler(use_jit_link=True)
