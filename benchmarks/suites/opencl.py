"""Matrix products on the default OpenCL device, beside CLBlast on the same one."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.report import Target
from benchmarks.results import Results
from benchmarks.suite import Case, Suite, System

# Rows, terms and columns.
_SIZES = {
    "gemm-512": (512, 512, 512),
    "gemm-tall": (4096, 64, 64),
    "gemm-1024": (1024, 1024, 1024),
    "gemm-odd": (333, 517, 271),
    "gemm-transposed": (512, 512, 512),
    "gemm-skinny": (8, 4096, 256),
}


def _operands(row: str) -> tuple[Any, Any, bool]:
    """The two matrices, and whether the second is stored transposed."""
    (rows, terms, columns), transposed = _SIZES[row], row == "gemm-transposed"
    draw = np.random.default_rng(0).standard_normal
    right = draw((columns, terms) if transposed else (terms, columns), np.float32)
    return draw((rows, terms), np.float32), right, transposed


def _backend() -> Any:
    return import_module("proa.runtime").get_backend("opencl")


def _proa(row: str) -> Case:
    proa, runtime, backend = import_module("proa"), import_module("proa.runtime"), _backend()
    *arrays, transposed = _operands(row)
    inputs = [backend.to_device(proa.from_numpy(array)) for array in arrays]
    result = backend.create_handle(_SIZES[row][::2], proa.float32)
    parameters = runtime.LinearDescriptor() if transposed else runtime.MatmulDescriptor()
    data = runtime.QueueDescriptorWithParameters(inputs, [result], parameters)
    workload = backend.create_workload(data)

    def step() -> None:
        workload.execute()
        backend.synchronize()

    return Case(step, lambda _: {"product": result.download().numpy()})


def _clblast(row: str) -> Case:
    gemm, arrays = import_module("pyclblast").gemm, import_module("pyopencl.array")
    queue, (m, k, n) = _backend().device.queue, _SIZES[row]
    left, right, transposed = _operands(row)
    a, b, c = (arrays.to_device(queue, x) for x in (left, right, np.zeros((m, n), np.float32)))

    def step() -> None:
        gemm(queue, m, n, k, a, b, c, k, right.shape[1], n, b_transp=transposed)
        queue.finish()

    return Case(step, lambda _: {"product": c.get()})


def _numpy(row: str) -> Case:
    left, right, transposed = _operands(row)
    return Case(lambda: left @ (right.T if transposed else right), lambda x: {"product": x})


def _why_no_device() -> str | None:
    try:
        _backend()
    except import_module("proa.runtime").UnavailableError as error:
        return str(error)
    return None


def _why_no_clblast() -> str | None:
    try:
        import_module("pyclblast")
    except ImportError:
        return "install it with `apt install libclblast-dev`, then `pip install pyclblast`"
    return _why_no_device()


def _targets(results: Results) -> list[Target]:
    speedups = [results[row].ratio("clblast", "proa") for row in _SIZES]
    return [Target("speed-up over CLBlast, worst row", speedups, min, at_least=1)]


SUITE = Suite(
    name="opencl",
    title="Matrix products on OpenCL, with the operands on the device",
    rows=list(_SIZES),
    systems=[
        System("proa", _proa, why_missing=_why_no_device),
        System("clblast", _clblast, why_missing=_why_no_clblast),
        System("numpy", _numpy, timed=False),
    ],
    peers=["numpy", "clblast"],
    targets=_targets,
)
