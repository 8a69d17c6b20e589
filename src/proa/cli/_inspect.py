"""`proa inspect`: what a model takes and gives, and where each part of it runs."""

from __future__ import annotations

import argparse
from collections import Counter

from proa import _text, runtime
from proa.cli._drawing import Box, as_dot, as_svg
from proa.cli._inputs import described, parse_shapes, read_feed, smallest_shape
from proa.runtime._network import Declared
from proa.serialization._files import writing


def run(options: argparse.Namespace) -> int:
    network = runtime.load(options.model, options.backends)
    inputs = network._declared_inputs
    rows = [[n, described(x), "" if x.is_required else "optional"] for n, x in inputs.items()]
    _section("inputs", rows)

    # Workloads belong to a plan, and sizes that depend on data are known only by running.
    shapes = parse_shapes(options.shape, inputs)
    if not options.input:
        shapes = {n: smallest_shape(x) for n, x in inputs.items() if x.is_required} | shapes
    feed = read_feed(options.input, shapes, inputs)
    fed = ", ".join(f"{name} of shape {tuple(x.shape)}" for name, x in feed.items())
    try:
        network.run(feed)
    except (ValueError, IndexError, RuntimeError) as error:
        error.add_note(f"with {fed}; choose others with --shape or --input")
        raise
    outputs = zip(network.output_names, network.program.outputs, strict=True)
    _section("outputs", [[n, described(Declared(v.shape, v.dtype))] for n, v in outputs])

    boxes = _boxes(network)
    rows = [
        [
            box.key,
            box.kind,
            _text.shortened(box.title, 48),
            box.detail,
            " ".join(box.reads),
            box.source,
        ]
        for box in boxes
        if box.key.startswith("#")
    ]
    header = ["", "backend", "ops", "gives", "reads", "source"]
    _section(f"workloads{f', for {fed}' if fed else ''}", [header, *rows])
    reasons = Counter((r.op_type, f"not on {r.backend}", r.reason) for r in network.fallbacks)
    _section("fallbacks", [list(reason) for reason in reasons])
    print(f"memory for intermediate values: {network.arena_bytes + network.scratch_bytes:,} bytes")
    if options.graph:
        with writing(options.graph) as file:
            file.write((as_dot if options.graph.suffix == ".dot" else as_svg)(boxes).encode())
        print(f"wrote {options.graph}")
    return 0


def _section(title: str, rows: list[list[str]]) -> None:
    lines = _text.table(rows).splitlines() or ["none"]
    print(_text.printable(title), *(f"  {line}" for line in lines), "", sep="\n")


def _boxes(network: runtime.Network) -> list[Box]:
    """The inputs, the workloads and the outputs, each after what it reads."""
    boxes = [Box(n, "input", n, described(x)) for n, x in network._declared_inputs.items()]
    makers: dict[object, str] = {}
    ends = {}
    for number, workload in enumerate(network.workloads):
        data: runtime.QueueDescriptor = workload.data  # type: ignore[attr-defined]
        memories = [getattr(handle, "buffer", handle) for handle in data.inputs if handle]
        found = [makers.get(memory) or getattr(memory, "name", None) for memory in memories]
        known = {box.key for box in boxes}
        gives = [f"{handle.dtype.name}{list(handle.shape)}" for handle in data.outputs]
        key, title = f"#{number}", _text.tallied(workload.op_types)
        reads = [source for source in dict.fromkeys(found) if source in known]
        detail = _text.shortened(", ".join(gives), 40)
        boxes.append(Box(key, workload.backend, title, detail, reads, str(data.source or "")))
        for memory in [getattr(handle, "buffer", handle) for handle in data.outputs]:
            makers[memory] = key
            ends[getattr(memory, "name", None)] = key
    for name in network.output_names:
        boxes.append(
            Box(f"output {name}", "output", name, "", [ends[name]] if name in ends else [])
        )
    return boxes
