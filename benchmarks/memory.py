"""How much memory this process has held. Only Linux says."""

from __future__ import annotations

import re
from pathlib import Path

from benchmarks.report import Table, size
from benchmarks.results import Results

_PROCESS = Path("/proc/self")


class PeakMemory:
    """Made once the imports are done, and read as a case's facts."""

    def __init__(self) -> None:
        self._start = _resident("VmRSS")

    def __call__(self) -> dict[str, float]:
        peak = _resident("VmHWM")
        if peak is None or self._start is None:
            return {}
        return {"peak": peak, "growth": peak - self._start}


def memory_table(results: Results, systems: list[str]) -> Table:
    lines = [
        [row, *(size(result.fact(s, fact)) for fact in ("peak", "growth") for s in systems)]
        for row, result in results.items()
    ]
    header = ["", *systems, *(f"{system} +" for system in systems)]
    return Table("Peak resident memory: of the process, and (+) beyond its imports", header, lines)


def _resident(field: str) -> int | None:
    status = _PROCESS / "status"
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
