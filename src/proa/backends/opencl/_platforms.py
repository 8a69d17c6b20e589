"""Finds the OpenCL devices of this machine, and the one to use unless told otherwise."""

from __future__ import annotations

import os
from contextlib import suppress

from proa._extras import install_command
from proa.runtime._backend import UnavailableError

try:
    import pyopencl as cl

    # pyopencl's public `Program` adds a second cache, and turns a driver's chatter into warnings.
    from pyopencl._cl import _Program as Program
except ImportError as error:
    raise UnavailableError(f"opencl needs pyopencl ({error})", install_command("opencl")) from None

__all__ = [
    "OUT_OF_MEMORY",
    "Program",
    "all_devices",
    "check_not_forked",
    "cl",
    "describe",
    "is_out_of_memory",
    "preferred_index",
    "why_unusable",
]

OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)

_first_user: int | None = None  # the process in which the drivers were started


def is_out_of_memory(error: BaseException | None) -> bool:
    return isinstance(error, cl.Error) and error.code in OUT_OF_MEMORY


def check_not_forked() -> None:
    """A driver's threads do not live on in a forked child, which would wait for them for ever."""
    if _first_user not in (None, os.getpid()):
        raise UnavailableError(
            "opencl cannot be used in a process that was forked after its parent had used it; "
            'start the process with multiprocessing\'s "spawn" method'
        )


def all_devices() -> list[cl.Device]:
    global _first_user
    check_not_forked()
    _first_user = os.getpid()
    devices: list[cl.Device] = []
    with suppress(cl.Error):  # the loader's way to say that there is no platform
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        raise UnavailableError(
            "there is no OpenCL device: install your GPU's OpenCL driver, or PoCL for the CPU",
            install_command("pocl"),
        )
    return devices


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version})"


def why_unusable(device: cl.Device) -> str | None:
    if not device.available:
        return "its driver says that it is not available"
    if not device.compiler_available:
        return "its driver has no compiler"
    if device.version.startswith(("OpenCL 1.0", "OpenCL 1.1")):
        return f"it has only {device.version}, and Proa needs OpenCL 1.2"
    return None if device.endian_little else "it is big-endian"


def preferred_index() -> int:
    """`PROA_OPENCL_DEVICE`, or else the first GPU, and among GPUs one with memory of its own."""
    devices = all_devices()
    if chosen := os.environ.get("PROA_OPENCL_DEVICE"):
        choices = {str(index): describe(device) for index, device in enumerate(devices)}
        if chosen not in choices:
            raise UnavailableError(f"PROA_OPENCL_DEVICE is {chosen!r}; choose from {choices}")
        return int(chosen)

    def merit(index: int) -> tuple[bool, ...]:
        device = devices[index]
        is_gpu, is_cpu = (bool(device.type & t) for t in (cl.device_type.GPU, cl.device_type.CPU))
        return why_unusable(device) is None, is_gpu, not is_cpu, not device.host_unified_memory

    return max(range(len(devices)), key=merit)
