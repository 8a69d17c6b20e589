"""The machine: its description, and its arithmetic rate as a yardstick."""

from __future__ import annotations

import platform
import re
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from benchmarks.suite import Case, System

_SGEMM_SIZE = 1024


def describe() -> str:
    threads = [f"{import_module(name).get_num_threads()} in {name}" for name in ("proa", "torch")]
    versions = [f"{name} {_version(name)}" for name in ("proa", "torch", "jax", "numpy")]
    python = f"Python {platform.python_version()}"
    return f"{_cpu()}; threads: {', '.join(threads)}; {', '.join([*versions, python])}"


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return match[1] if match else platform.processor() or platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(no version)"


def _sgemm(row: str) -> Case:
    a, b, out = np.random.default_rng(0).random((3, _SGEMM_SIZE, _SGEMM_SIZE), np.float32)
    return Case(lambda: np.matmul(a, b, out=out), facts=lambda: {"flops": 2 * _SGEMM_SIZE**3})


# It takes turns like any system, so that its rate drifts with theirs.
SGEMM = System("sgemm", _sgemm, checked=False)
