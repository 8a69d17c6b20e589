"""Builds OpenCL programs, once for each process and, through their binaries, for each machine."""

from __future__ import annotations

import functools
import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

from proa import _debug
from proa._debug import Level
from proa.backends.opencl._built_ins import inline_built_ins
from proa.backends.opencl._platforms import Program, cl, is_out_of_memory
from proa.compiler._cache import cached
from proa.compiler.opencl import prelude

if TYPE_CHECKING:
    from proa.backends.opencl._device import ClDevice

_MOST_SOURCES = 4096
# A driver that compiles one of a program's kernels at a time may copy the whole program for each.
_BATCH = 24


class BuildError(RuntimeError):
    """The driver's compiler refused a kernel. The message has its log."""

    __module__ = "proa.backends.opencl"


class _Built(NamedTuple):
    program: Program
    limits: dict[str, tuple[int, int]]
    spare: dict[str, cl.Kernel]  # made to ask for the limits; pyopencl is slow to make one


class Programs:
    """Use it only inside `with device:`."""

    def __init__(self, device: ClDevice) -> None:
        self._device = device
        self._built: OrderedDict[str, _Built] = OrderedDict()
        self.builds = 0  # from source

    def kernel(self, source: str, name: str) -> cl.Kernel:
        """A new kernel object, which has arguments of its own."""
        built = self._find(source)
        return built.spare.pop(name, None) or cl.Kernel(built.program, name)

    def limits(self, source: str, name: str) -> tuple[int, int]:
        """The kernel's largest group, and the local memory that it needs beside its arguments'."""
        built = self._find(source)
        if name not in built.limits:
            kernel = built.spare[name] = cl.Kernel(built.program, name)
            info, raw = cl.kernel_work_group_info, self._device.raw
            largest = kernel.get_work_group_info(info.WORK_GROUP_SIZE, raw)
            built.limits[name] = largest, kernel.get_work_group_info(info.LOCAL_MEM_SIZE, raw)
        return built.limits[name]

    def build_together(self, sources: Iterable[str]) -> None:
        """Builds those that are new in few programs, so no two may define the same name."""
        missing = [source for source in dict.fromkeys(sources) if source not in self._built]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            self._built.update(dict.fromkeys(batch, _Built(self._load("\n".join(batch)), {}, {})))
        while len(self._built) > _MOST_SOURCES:
            self._built.popitem(last=False)

    def _find(self, source: str) -> _Built:
        self.build_together([source])
        self._built.move_to_end(source)
        return self._built[source]

    def _load(self, source: str) -> Program:
        device = self._device
        _debug.show(Level.CODE, "OpenCL C", lambda: source)
        text = prelude(
            float64=device.has_float64,
            int64=device.has_int64,
            rounds_division=device.rounds_division,
        )
        if "PoCL 3.0" in device.identity and device.raw.type == cl.device_type.CPU:
            text += inline_built_ins(source, device.lacking)
        text += f"#line 1\n{source}"
        key = f"{device.identity}\n{self._options()!r}\n{text}"
        digest = hashlib.sha256(key.encode()).hexdigest()
        if device.is_simulator or (self._binaries_are_costly() and _is_new(digest)):
            return self._compile(text)
        compiled: list[Program] = []

        def make_binary() -> bytes:
            compiled.append(self._compile(text))
            with suppress(cl.Error):
                return cast("list[bytes]", compiled[0].get_info(cl.program_info.BINARIES))[0]
            return b""  # as from a driver that has no binaries

        binary = cached(f"opencl binary {digest}", make_binary)
        if compiled:
            return compiled[0]
        # A driver may have changed without changing its version.
        with suppress(cl.Error):
            program = Program(device.context, [device.raw], [binary])
            program._build(self._options(), [device.raw])
            return program
        return self._compile(text)

    def _compile(self, text: str) -> Program:
        device = self._device
        program = Program(device.context, text)
        try:
            with _debug.timed(f"built an OpenCL program of {text.count('kernel ')} kernels"):
                program._build(self._options(), [device.raw])
        except cl.Error as error:
            if is_out_of_memory(error):
                raise
            log = str(program.get_build_info(device.raw, cl.program_build_info.LOG)).strip()
            raise BuildError(
                f"{device.name} could not build a kernel; PROA_DEBUG=5 shows its source\n"
                f"{log or error}"
            ) from None
        self.builds += 1
        return program

    def _options(self) -> bytes:
        exact = b" -cl-fp32-correctly-rounded-divide-sqrt" * self._device.rounds_division
        return b"-cl-std=CL1.2 -w" + exact

    def _binaries_are_costly(self) -> bool:
        """PoCL compiles every kernel again for a binary, which pays only if it is reused."""
        return "PoCL" in self._device.identity


@functools.cache
def _is_new(digest: str) -> bool:
    """Whether no earlier process has asked about this program."""
    misses: list[None] = []

    def note() -> bytes:
        misses.append(None)
        return b""

    cached(f"opencl sighting {digest}", note)
    return bool(misses)
