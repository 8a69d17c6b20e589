"""Pretrained ONNX models, beside ONNX Runtime."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import mkdtemp
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.memory import PeakMemory, memory_table
from benchmarks.report import Table, Target, duration
from benchmarks.results import Arrays, Results, quotient
from benchmarks.suite import Case, Suite, System

_Loader = Callable[[str], Callable[[Arrays], Any]]

_PEER = "onnxruntime"
_ROWS = ["minilm-1x16", "minilm-8x128", "resnet-1", "resnet-8"]
_UNSEEN_LENGTHS = (11, 17, 23, 37, 50)

_EXPORT = """
import sys
import proa.onnx
from examples.resnet import pretrained
from proa.jit import InputSpec
images = InputSpec(["batch", 3, 224, 224])
proa.onnx.export(pretrained(), (images,), sys.argv[1], input_names=["image"])
"""


def _folder() -> Path:
    """Beside the cache of code, which a race's systems share."""
    cache_folder = os.environ.get("PROA_CACHE_DIR")
    return Path(cache_folder).parent if cache_folder else Path(mkdtemp(prefix="proa-bench-"))


def model_path(row: str, folder: Path) -> str:
    """ResNet is exported into `folder`, by a process whose memory nobody counts."""
    if row.startswith("minilm"):
        download = import_module("huggingface_hub").hf_hub_download
        return str(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = folder / "resnet18.onnx"
    if not path.exists():
        root = Path(__file__).parents[2]
        subprocess.run([sys.executable, "-c", _EXPORT, path], check=True, cwd=root)
    return str(path)


def feed_for(row: str) -> Arrays:
    model, _, sizes = row.partition("-")
    shape, random = tuple(map(int, sizes.split("x"))), np.random.default_rng(0)
    if model == "resnet":
        return {"image": random.standard_normal((*shape, 3, 224, 224), np.float32)}
    lengths = np.linspace(shape[1], shape[1] // 2, shape[0])[:, None]
    return {
        "input_ids": random.integers(1000, 30000, shape),
        "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def proa_loader() -> _Loader:
    for module in (
        "proa.onnx._network",
        "proa.backends.jit",
        "proa.backends.cpu",
        "llvmlite.binding",
    ):
        import_module(module)

    def load(path: str) -> Callable[[Arrays], Any]:
        network = import_module("proa.runtime").load(path)
        return lambda feed: next(iter(network.run(feed).values())).numpy()

    return load


def peer_loader() -> _Loader:
    peer = import_module(_PEER)
    options = peer.SessionOptions()
    # Left alone, it counts the machine's cores and not those that this process may use.
    options.intra_op_num_threads = import_module("proa").get_num_threads()

    def load(path: str) -> Callable[[Arrays], Any]:
        session = peer.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)[0]

    return load


def _build(loader: Callable[[], _Loader], row: str) -> Case:
    """The first step loads the model too."""
    path, feed = model_path(row, _folder()), feed_for(row)
    load, memory = cache(loader()), PeakMemory()

    def seconds(feed: Arrays) -> float:
        began = perf_counter()
        load(path)(feed)
        return perf_counter() - began

    def facts() -> dict[str, float]:
        found = memory()
        if row == _ROWS[0]:
            feeds = [feed_for(f"minilm-1x{length}") for length in _UNSEEN_LENGTHS]
            found["unseen"] = median(seconds(feed) - seconds(feed) for feed in feeds)
        return found

    return Case(lambda: load(path)(feed), lambda output: {"output": output}, facts=facts)


def _tables(results: Results) -> list[Table]:
    systems = ["proa-cold", "proa", _PEER]
    starts = [
        [row, *(duration(result.first_call.get(system)) for system in systems)]
        for row, result in results.items()
    ]
    unseen = [_ROWS[0], *(duration(results[_ROWS[0]].fact(s, "unseen")) for s in systems[1:])]
    return [
        Table(
            "Load and first result, timed once (cold: with an empty cache)", ["", *systems], starts
        ),
        Table("What an unseen sequence length adds", ["", *systems[1:]], [unseen]),
        memory_table(results, systems[1:]),
    ]


def _targets(results: Results) -> list[Target]:
    rows = [results[row] for row in _ROWS]
    speedups = [row.ratio(_PEER, "proa") for row in rows]
    starts = [quotient(row.first_call.get("proa"), row.first_call.get(_PEER)) for row in rows]
    growth = [quotient(row.fact("proa", "growth"), row.fact(_PEER, "growth")) for row in rows]
    unseen = quotient(rows[0].fact("proa", "unseen"), 0.05)
    return [
        Target("speed-up over ONNX Runtime, geometric mean", speedups, geometric_mean, at_least=1),
        Target("the same, worst row", speedups, min, at_least=0.75),
        Target(
            "load and first result as a multiple of its time, worst row", starts, max, at_most=2
        ),
        Target("what an unseen length adds, as a share of 50 ms", [unseen], max, at_most=1),
        Target(
            "peak memory beyond the imports as a multiple of its own", growth, max, at_most=1.25
        ),
    ]


SUITE = Suite(
    name="inference",
    title="Inference from ONNX files (batch x tokens, or batch)",
    rows=_ROWS,
    systems=[
        System("proa-cold", partial(_build, proa_loader), timed=False),
        System("proa", partial(_build, proa_loader)),
        System(_PEER, partial(_build, peer_loader)),
    ],
    peers=[_PEER],
    targets=_targets,
    tables=_tables,
)
