"""Programs whose inputs and results are a device's tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Sequence
from typing import Any, cast

from proa import _C, _C_ops, runtime
from proa._C import Tensor
from proa._frames import warn
from proa._placement import HOST, devices, on_device
from proa.autograd._recorder import paused
from proa.ir import Program, Value, communicates, live_ops
from proa.ir._descriptor import exact_key
from proa.rules.dtypes import DType
from proa.runtime._backend import backend_class
from proa.runtime._devices import DeviceBackend, DeviceTensorHandle
from proa.runtime._network import load_as_written
from proa.transforms import without_dead_code

_MAX_NUMBERS = 1024


def canonical_name(name: str, given: object) -> str:
    """One name for each piece of hardware: without an index, for the backend's own choice."""
    family = name.partition(":")[0]
    is_known = family in runtime.backend_names()
    if not is_known or not issubclass(backend_class(family), DeviceBackend):
        raise RuntimeError(
            f"there is no device {given!r}; tensors live on 'cpu', 'xla' or 'opencl', and"
            " `proa devices` tells which can be used here"
        )
    if name != family:
        names = list(backend_class(family).device_names())
        choices = {f"{family}:{index}": hardware for index, hardware in enumerate(names)}
        if name not in (choices or [f"{family}:0"]):
            raise RuntimeError(f"there is no device {given!r}; choose from {choices or [family]}")
        if len(names) > 1:
            preferred = names.index(runtime.get_backend(family).device_name)
            return family if name == f"{family}:{preferred}" else name
    return family


class Link:
    """All that tensors need of a device's backend."""

    def __init__(self, name: str) -> None:
        self.backend = cast(DeviceBackend, runtime.get_backend(name))
        self._process = os.getpid()
        self._numbers: dict[tuple[Any, DType], DeviceTensorHandle] = {}
        self._reported: set[tuple[str, str]] = set()

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                f"{self.backend.name} cannot be used in a process that was forked after its first"
                " use; keep this process's tensors on the CPU, or start it with 'spawn'"
            )

    def synchronize(self) -> None:
        if os.getpid() == self._process:
            self.backend.synchronize()

    def load(self, program: Program) -> runtime.Network:
        self.check_process()
        with on_device(HOST):
            return load_as_written(program, (self.backend, "cpu"), self.backend)

    def report_fallbacks(self, network: runtime.Network) -> None:
        for op_type, _, reason, source in network.fallbacks:
            if (op_type, reason) not in self._reported:
                self._reported.add((op_type, reason))
                where = f" (at {source})" if source else ""
                message = f"{op_type} runs on the CPU, and not on {self.backend.name}: {reason}"
                warn(message + where, RuntimeWarning)

    def number(self, number: float, dtype: DType) -> DeviceTensorHandle:
        """A handle that is only to be read. Settings seldom change, and so are seldom copied."""
        key = exact_key(number), dtype
        if (handle := self._numbers.get(key)) is None:
            if len(self._numbers) >= _MAX_NUMBERS:
                self._numbers.clear()
            with paused(), on_device(HOST):
                handle = self.backend.to_device(_C_ops.full((), number, dtype))
            self._numbers[key] = handle
        return handle


link_to = functools.cache(Link)


class DeviceNetwork:
    """Stands in for a `Network`. Its results are on the device, as are its inputs but a few."""

    def __init__(self, program: Program, device: int, on_host: Collection[Value]) -> None:
        """`on_host` must have each input on the host that the program writes to."""
        self._link, self._device = link_to(str(devices[device])), device
        apart = _apart(program, on_host)
        write_backs = {x: new for x, new in program.write_backs.items() if x not in apart}
        inputs = list(enumerate(program.inputs))
        self._written = [i for i, x in inputs if x in write_backs and x not in on_host]
        self._numbers = [
            i for i, x in inputs if x in on_host and not x.shape and x not in program.write_backs
        ]
        self._hosted = [i for i, x in inputs if x in on_host] if apart else []
        if apart:
            hosted = [program.inputs[position] for position in self._hosted]
            part = Program(hosted, program.ops, [], program.constants, apart)
            self._host_part = load_as_written(without_dead_code(part), ("cpu",))
            rest = (program.inputs, program.ops, program.outputs, program.constants, write_backs)
            program = without_dead_code(Program(*rest))
        self.network = self._link.load(program)
        self._link.report_fallbacks(self.network)
        self._has_run = False

    def execute(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        link, given = self._link, list[Any](inputs)
        link.check_process()
        for position in self._numbers:
            given[position] = link.number(inputs[position].item(), inputs[position].dtype)
        results = _C.run_on_device(
            self.network._execute_on_device, self._device, given, self._written
        )
        if self._hosted:
            self._host_part.execute([inputs[position] for position in self._hosted])
        if not self._has_run:  # only then are the plans of blocks and of symbolic sizes known
            self._has_run = True
            link.report_fallbacks(self.network)
        return results

    _run = execute


def _apart(program: Program, on_host: Collection[Value]) -> dict[Value, Value]:
    """The write-backs that the host can make alone, as the random generator's: none waits then.

    It is all of the host's or none, since these are made last, from memory that the rest changes.
    """
    apart = {x: new for x, new in program.write_backs.items() if x in on_host}
    ops = live_ops(program.ops, list(apart.values()))[0]
    read = {*apart.values(), *(value for op in ops for value in op.operands)}
    is_alone = all(x in on_host for x in read.intersection(program.inputs))
    return apart if is_alone and not any(map(communicates, ops)) else {}
