"""`proa run`: runs a model on files or on random inputs."""

from __future__ import annotations

import argparse
import io
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

import proa
from proa import _text, profiler, runtime
from proa._C import Tensor
from proa.cli._inputs import parse_shapes, read_feed
from proa.runtime._backend import HostBackend
from proa.runtime._network import resolve_backends
from proa.serialization._files import writing

_SHOWN_VALUES = 6

Arrays = Mapping[str, NDArray[Any]]


def run(options: argparse.Namespace) -> int:
    if options.compare:
        resolve_backends(options.compare)  # a misspelt name should not wait for the run
    began = perf_counter()
    network = runtime.load(options.model, options.backends)
    loading = perf_counter() - began
    inputs = network._declared_inputs
    feed = read_feed(options.input, parse_shapes(options.shape, inputs), inputs)
    if options.output and options.output.suffix != ".npz" and len(network.output_names) != 1:
        raise ValueError(f"--output must be an .npz file, to hold {list(network.output_names)}")

    began = perf_counter()
    outputs = _outputs(network, feed)
    first = perf_counter() - began
    print(_text.table([_summary(name, array) for name, array in outputs.items()]))
    _report_devices(network)
    print(f"loaded in {loading * 1000:.0f} ms, first run in {first * 1000:.1f} ms")
    if options.output:
        _write(outputs, options.output)
        print(f"wrote {options.output}")
    if options.repeat:
        times = [_milliseconds(network, feed) for _ in range(options.repeat)]
        print(f"{len(times)} more runs: median {median(times):.3f} ms, best {min(times):.3f} ms")
    if options.profile:
        with profiler.profile() as profile:
            for _ in range(options.repeat or 1):
                network.run(feed)
        profile.export_chrome_trace(options.profile)
        print(f"\n{profile.key_averages()}\nwrote the trace to {options.profile}")
    if options.compare:
        other = _outputs(runtime.load(options.model, options.compare), feed)
        return _compare(outputs, other, ",".join(options.compare), options.tolerance)
    return 0


def _report_devices(network: runtime.Network) -> None:
    """The host's backends go without saying, and so does what they hand to each other."""
    for name, device in network.devices.items():
        if not isinstance(runtime.get_backend(name), HostBackend):
            refused = [refusal.op_type for refusal in network.fallbacks if refusal.backend == name]
            note = (
                f", but for {_text.tallied(refused)} (`proa inspect` says why)" if refused else ""
            )
            print(_text.printable(f"{name} runs on {device}{note}"))


def _outputs(network: runtime.Network, feed: Mapping[str, object]) -> Arrays:
    proa.manual_seed(0)  # so that backends can be compared on a model that draws numbers
    return {name: _as_array(tensor) for name, tensor in network.run(feed).items()}


def _as_array(tensor: Tensor) -> NDArray[Any]:
    return np.asarray((tensor.float() if tensor.dtype is proa.bfloat16 else tensor).numpy())


def _milliseconds(network: runtime.Network, feed: Mapping[str, object]) -> float:
    began = perf_counter()
    network.run(feed)
    return (perf_counter() - began) * 1000


def _summary(name: str, array: NDArray[Any]) -> list[str]:
    first = array.ravel()[:_SHOWN_VALUES].tolist()
    values = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in first]
    more = ["..."] * (array.size > _SHOWN_VALUES)
    return [name, f"{array.dtype.name}{list(array.shape)}", " ".join(values + more)]


def _write(outputs: Arrays, path: Path) -> None:
    data = io.BytesIO()
    if path.suffix == ".npz":
        # `savez` takes names as keywords, which rules out some; a slash would make a folder.
        names = [name.replace("/", "_").replace("\\", "_") for name in outputs]
        if len(set(names)) < len(names):
            raise ValueError(f"the outputs {list(outputs)} differ only in their slashes")
        with ZipFile(data, "w") as archive:
            for name, array in zip(names, outputs.values(), strict=True):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif path.suffix == ".npy":
        (array,) = outputs.values()
        np.save(data, array)
    else:
        (array,) = map(np.atleast_1d, outputs.values())
        np.savetxt(data, array.reshape(len(array), math.prod(array.shape[1:])), "%s", ",")
    with writing(path) as file:
        file.write(data.getvalue())


def _compare(ours: Arrays, theirs: Arrays, backends: str, tolerance: float) -> int:
    rows, differing = [["output", f"largest difference from {backends}", "relative"]], []
    for name, expected in theirs.items():
        absolute, relative = _difference(ours[name], expected)
        rows.append([name, f"{absolute:.2e}", f"{relative:.2e}"])
        if not relative <= (tolerance if expected.dtype.kind == "f" else 0):
            differing.append(name)
    print(f"\n{_text.table(rows, (1, 2))}")
    if differing:
        print(f"proa run: {differing} differ by more than {tolerance:g}", file=sys.stderr)
    return 1 if differing else 0


def _difference(a: NDArray[Any], b: NDArray[Any]) -> tuple[float, float]:
    """The largest, and that over the largest finite value. NaN differs infinitely from a number."""
    if a.shape != b.shape:
        return math.inf, math.inf
    differs = (a != b) & ((a == a) | (b == b))
    gaps = np.nan_to_num(
        np.abs(a[differs].astype(float) - b[differs]), nan=math.inf, posinf=math.inf
    )
    largest, scale = gaps.max(initial=0), np.abs(b[np.isfinite(b)].astype(float)).max(initial=0)
    return float(largest), float(largest / (scale or 1))
