"""The machine: its description, how busy it is, and its arithmetic rate as a yardstick."""

from __future__ import annotations

import os
import platform
import sys
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from benchmarks.suite import Case, System
from proa._machine import processor_name

_SGEMM_SIZE = 1024


def describe() -> str:
    threads = [f"{import_module(name).get_num_threads()} in {name}" for name in ("proa", "torch")]
    versions = [f"{name} {_version(name)}" for name in ("proa", "torch", "jax", "numpy")]
    python = f"Python {platform.python_version()}"
    return f"{processor_name()}; threads: {', '.join(threads)}; {', '.join([*versions, python])}"


def busy_seconds() -> float:
    """The time that this process's cores have spent on anyone's work; 0 where that is not known."""
    if sys.platform != "linux":
        return 0
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in ours:
            user, nice, system, _idle, _waiting, irq, soft_irq, stolen = map(int, counts[:8])
            ticks += user + nice + system + irq + soft_irq + stolen
    return ticks / os.sysconf("SC_CLK_TCK")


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
