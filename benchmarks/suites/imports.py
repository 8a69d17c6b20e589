"""The time that the import statement takes in a fresh interpreter."""

from __future__ import annotations

import subprocess
import sys
from functools import partial

from benchmarks.report import Target
from benchmarks.results import Results
from benchmarks.suite import Case, Suite, System

_SCRIPT = """
import os, time
began = time.perf_counter()
import {module}
print(time.perf_counter() - began, flush=True)
os._exit(0)
"""


def _build(module: str, row: str) -> Case:
    def seconds() -> float:
        return float(subprocess.check_output([sys.executable, "-c", _SCRIPT.format(module=module)]))

    return Case(seconds, time=lambda steps: sum(seconds() for _ in range(steps)))


def _targets(results: Results) -> list[Target]:
    share = results["import"].ratio("proa", "pytorch")
    return [Target("import time, as a share of PyTorch's", [share], max, at_most=0.2)]


SUITE = Suite(
    name="import",
    title="Import, in a fresh process",
    rows=["import"],
    systems=[System("proa", partial(_build, "proa")), System("pytorch", partial(_build, "torch"))],
    peers=["pytorch"],
    targets=_targets,
)
