"""The programs of lazy work, cached by its structure, and the choice of what to compile.

csrc/lazy/program.cc calls in here, one thread at a time.
"""

from __future__ import annotations

import marshal
import time
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from proa import _C_ops, _debug, runtime
from proa._C import Tensor
from proa._capture.devices import link_to
from proa.functions import tensor
from proa.ir import Program, literal
from proa.ir._collector import collector_paused
from proa.ir._descriptor import exact_key
from proa.lazy._lowering import Number, lower
from proa.runtime._devices import DeviceTensorHandle
from proa.runtime._network import load_as_written

_MAX_STRUCTURES = 512
_MAX_PROGRAMS = 64
_MAX_DEVICE_PROGRAMS = 256  # all work needs one there
_MAX_KEY_BYTES = 64 << 20

# What compiling is expected to cost, in seconds: for any program, and for each byte of its key.
_COMPILE_BASE, _COMPILE_PER_BYTE = 0.05, 1e-5
# Work is compiled once the eager kernels have spent this share of that cost on it. The share
# doubles with each program that has not yet paid for itself, so guessing wrong costs little.
_FIRST_SHARE = 0.005
# Work outside autograd that is quicker than this gains little, and waits for the whole cost.
_SLIGHT_SECONDS = 2e-3


class Programs:
    def __init__(self, backends: Sequence[runtime.Backend]) -> None:
        self.backends = backends
        self.compilations = 0
        self.unpaid = 0
        self._structures: OrderedDict[bytes, Structure] = OrderedDict()
        self._key_bytes = 0

    def find(self, key: bytes, is_tracked: bool) -> Structure:
        """`is_tracked` says that the work takes part in autograd."""
        if structure := self._structures.get(key):
            self._structures.move_to_end(key)
            return structure
        structure = self._structures[key] = self._new_structure(len(key), is_tracked)
        self._key_bytes += len(key)
        while len(self._structures) > _MAX_STRUCTURES or self._key_bytes > _MAX_KEY_BYTES:
            self._key_bytes -= len(self._structures.popitem(last=False)[0])
        return structure

    def _new_structure(self, key_bytes: int, is_tracked: bool) -> Structure:
        return Structure(self, key_bytes, is_tracked)

    def _most_programs(self) -> int:
        return _MAX_PROGRAMS

    def note_compilation(self) -> None:
        self.compilations += 1
        compiled = [structure for structure in self._structures.values() if structure.network]
        if len(compiled) > self._most_programs():
            compiled[0].forget()

    def patience(self, key_bytes: int, is_slight: bool) -> float:
        """The seconds for which work of this size runs eagerly before it is compiled."""
        share = 1.0 if is_slight else min(1.0, _FIRST_SHARE * 2.0 ** min(self.unpaid, 16))
        return share * (_COMPILE_BASE + _COMPILE_PER_BYTE * key_bytes)


class Structure:
    """Work that is the same but for its tensors' elements and its numbers."""

    def __init__(self, programs: Programs, key_bytes: int, is_tracked: bool) -> None:
        self.network: runtime.Network | None = None
        self._programs = programs
        self._key_bytes = key_bytes
        self._is_tracked = is_tracked
        self._numbers: Sequence[Number] = ()  # as they were when first seen
        self._fed: list[int] = []  # the positions of those that have changed
        self._is_refused = False
        self._eager_seconds = self._eager_run = self._debt = 0.0

    def wants_compiling(self, numbers: Sequence[Number], is_needed: bool) -> bool:
        """A number is a literal, which the compiler can fold, until it is seen to change."""
        known = self._numbers = self._numbers or numbers
        if self._literals(numbers) != self._literals(known):
            pairs = enumerate(zip(numbers, known, strict=True))
            changed = {i for i, (new, old) in pairs if exact_key(new) != exact_key(old)}
            self._fed, self._numbers = sorted(changed.union(self._fed)), numbers
            self.forget()
        if self.network or self._is_refused:
            return False
        is_slight = not self._is_tracked and self._eager_run < _SLIGHT_SECONDS
        patience = self._programs.patience(self._key_bytes, is_slight)
        return is_needed or self._eager_seconds > patience

    def _literals(self, numbers: Sequence[Number]) -> bytes:
        """By their bits, which this version of `marshal` writes as they are."""
        literals = list(numbers)
        for position in self._fed:
            literals[position] = 0
        return marshal.dumps(literals, 2)

    def forget(self) -> None:
        if self.network:
            self.network, self._eager_seconds = None, 0.0

    def compile(self, work: Any, numbers: Sequence[Number]) -> None:
        start = time.perf_counter()
        try:
            self._load(work, numbers)
        except Exception as error:
            self._is_refused = True
            warnings.warn(
                f"this lazy work cannot be compiled, and runs through the eager kernels: {error}",
                RuntimeWarning,
                stacklevel=2,
            )
            return
        self._programs.unpaid += self._debt <= 0
        self._debt = max(self._debt, 0) + time.perf_counter() - start
        self._programs.note_compilation()

    def _load(self, work: Any, numbers: Sequence[Number]) -> None:
        title = f"compiled {len(work[0])} lazy steps, with {len(self._fed)} numbers as inputs"
        with _debug.timed(title), collector_paused():
            self.network = self._network_of(work, numbers)

    def _network_of(self, work: Any, numbers: Sequence[Number]) -> runtime.Network:
        return load_as_written(_shown(lower(work, numbers, self._fed)), self._programs.backends)

    def begin_run(self, numbers: Sequence[Number]) -> list[Any]:
        """Gives the last of the network's inputs."""
        if self._debt > 0:
            self._debt -= self._eager_run
            self._programs.unpaid -= self._debt <= 0
        return [_C_ops.full((), numbers[i], literal(numbers[i]).dtype) for i in self._fed]

    def note_eager_run(self, seconds: float) -> None:
        # The least, since another process may have had the core for a while.
        self._eager_run = min(seconds, self._eager_run or seconds)
        self._eager_seconds += seconds


class DevicePrograms(Programs):
    """A device has no eager kernels, so all of its work is compiled."""

    def __init__(self, name: str) -> None:
        self.link = link_to(name)
        super().__init__([self.link.backend])

    def upload(self, tensor: Tensor) -> DeviceTensorHandle:
        self.link.check_process()
        return self.link.backend.to_device(tensor)

    def download(self, handle: DeviceTensorHandle) -> Tensor:
        self.link.check_process()
        return handle.download()

    def _new_structure(self, key_bytes: int, is_tracked: bool) -> Structure:
        return DeviceStructure(self, key_bytes, is_tracked)

    def _most_programs(self) -> int:
        return _MAX_DEVICE_PROGRAMS


class DeviceStructure(Structure):
    _programs: DevicePrograms

    def compile(self, work: Any, numbers: Sequence[Number]) -> None:
        offsets = set(work[3])
        self._offsets = [i for i in self._fed if i in offsets]
        self._operands = [(i, literal(numbers[i]).dtype) for i in self._fed if i not in offsets]
        self._load(work, numbers)
        self._programs.note_compilation()
        self._has_reported = False

    def _network_of(self, work: Any, numbers: Sequence[Number]) -> runtime.Network:
        program = lower(work, numbers, [i for i, _ in self._operands], self._offsets)
        return self._programs.link.load(_shown(program))

    def begin_run(self, numbers: Sequence[Number]) -> list[Any]:
        link = self._programs.link
        link.check_process()
        if self.network and not self._has_reported:
            self._has_reported = True
            link.report_fallbacks(self.network)
        fed = [link.number(numbers[i], dtype) for i, dtype in self._operands]
        if self._offsets:
            fed.append(link.backend.to_device(tensor([numbers[i] for i in self._offsets])))
        return fed


def _shown(program: Program) -> Program:
    _debug.show(_debug.Level.PROGRAMS, "program of lazy steps", lambda: program)
    return program
