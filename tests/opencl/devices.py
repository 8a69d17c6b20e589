"""The device at hand, made to look like other kinds."""

import functools
import itertools

import pyopencl as cl

from proa.backends.opencl import ClBackend
from proa.backends.opencl._device import ClDevice
from tests.compiler.harness import assert_match, run

_GPU = {
    "is_gpu": True,
    "has_local_memory": True,
    "local_bytes": 32 << 10,
    "compute_units": 4,
    "max_group_size": 256,
    "vector_width": 1,
}
_MOBILE = _GPU | {
    "has_local_memory": False,
    "local_bytes": 16 << 10,
    "max_group_size": 64,
    "vector_width": 4,
    "has_float64": False,
    "rounds_division": False,
}
KINDS = {
    "cpu": {"is_gpu": False, "has_local_memory": False, "compute_units": 2, "vector_width": 8},
    "gpu": _GPU,
    "mobile": _MOBILE,
    "embedded": _MOBILE | {"has_int64": False, "max_argument_bytes": 256},
}


def new_backend(**traits):
    """One that shares no queue, memory or programs with any other."""
    backend = ClBackend()
    device = backend.device = ClDevice(backend.device.raw)
    vars(device).update(traits)
    lacking = ["double"] * (not device.has_float64) + ["long", "ulong"] * (not device.has_int64)
    spellings = itertools.product(("", "as_", "convert_"), lacking, ("", "2", "4", "8", "16"))
    poison = "".join(f"#undef {x}\n#define {x} lacking\n" for x in map("".join, spellings))
    compile_ = device.programs._compile
    device.programs._compile = lambda text: compile_(poison + text)
    return backend


@functools.cache
def backend_like(kind):
    """A kernel that names a type which this kind of device lacks does not build."""
    return new_backend(**KINDS[kind])


def check(backend, function, *inputs, tolerance=None):
    """Runs a function of `proa.ir.ops` on `backend` alone, and compares with the eager kernels.

    Bit for bit, or relative to each result's largest element. Returns the network.
    """
    found, net = run(function, *inputs, backends=(backend,))
    expected, _ = run(function, *inputs, backends=("cpu",))
    assert_match(found, expected, tolerance)
    return net


def driver_error(code):
    return cl.Error(cl._cl._ErrorRecord(routine="clSomething", code=code, msg=""))


def launches(net):
    return [launch for workload in net.workloads for launch in workload.launches]
