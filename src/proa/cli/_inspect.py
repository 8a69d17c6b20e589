"""`proa inspect`: what a model takes and gives, and where each part of it runs."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from proa import _text, runtime
from proa._C import Tensor
from proa.cli._drawing import Box, as_dot, as_svg
from proa.cli._inputs import Sizes, described, guessed_shapes, parse_shapes, read_feed
from proa.ir import Value
from proa.serialization._files import writing

_TRIED_SIZES = (1, 32, 256)


def run(options: argparse.Namespace) -> int:
    network = runtime.load(options.model, options.backends)
    inputs = network._declared_inputs
    rows = [[n, described(x), "" if x.is_required else "optional"] for n, x in inputs.items()]
    _section("inputs", rows)

    # Workloads belong to a plan, and sizes that depend on data are known only by running.
    feed, results = _trial(network, options.input, parse_shapes(options.shape, inputs))
    fed = _fed(feed)
    outputs = zip(network.output_names, network.program.outputs, strict=True)
    _section(
        "outputs", [[n, _output_type(v), f"here {tuple(results[n].shape)}"] for n, v in outputs]
    )

    boxes = _boxes(network, feed)
    rows = [
        [
            box.key,
            box.kind,
            _text.shortened(box.title, 48),
            box.detail,
            " ".join(key.removeprefix("input ") for key in box.reads),
            box.source,
        ]
        for box in boxes
        if box.key.startswith("#")
    ]
    header = ["", "backend", "ops", "gives", "reads", "source"]
    _section(f"workloads{f', for {fed}' if fed else ''}", [header, *rows])
    reasons = dict.fromkeys((r.op_type, f"not on {r.backend}", r.reason) for r in network.fallbacks)
    _section("devices", [list(pair) for pair in network.devices.items()])
    _section("fallbacks", [list(reason) for reason in reasons])
    print(f"memory for intermediate values: {network.arena_bytes + network.scratch_bytes:,} bytes")
    if options.graph:
        with writing(options.graph) as file:
            file.write((as_dot if options.graph.suffix == ".dot" else as_svg)(boxes).encode())
        print(f"wrote {options.graph}")
    return 0


def _trial(
    network: runtime.Network, files: Sequence[str], given: Mapping[str, Sizes]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A feed and its results. The open sizes grow if the model does not take the smallest."""
    inputs = network._declared_inputs
    guesses = [given] if files else [guessed_shapes(inputs, given, n) for n in _TRIED_SIZES]
    first_error = None
    for shapes in [x for i, x in enumerate(guesses) if x not in guesses[:i]]:
        feed = read_feed(files, shapes, inputs)
        try:
            return feed, network.run(feed)
        except (ValueError, IndexError, RuntimeError) as error:
            error.add_note(f"with {_fed(feed)}; choose others with --shape or --input")
            first_error = first_error or error
    assert first_error
    raise first_error


def _fed(feed: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} of shape {tuple(x.shape)}" for name, x in feed.items())


def _output_type(value: Value) -> str:
    """A size is `?` where data decides it, or its formula is too long to help."""
    sizes = [text if len(text) <= 32 and "?" not in text else "?" for text in map(str, value.shape)]
    return f"{value.dtype.name}[{', '.join(sizes)}]"


def _section(title: str, rows: list[list[str]]) -> None:
    lines = _text.table(rows).splitlines() or ["none"]
    print(_text.printable(title), *(f"  {line}" for line in lines), "", sep="\n")


def _boxes(network: runtime.Network, fed: Collection[str]) -> list[Box]:
    """The inputs, the workloads and the outputs, each after what it reads."""
    inputs = {name: x for name, x in network._declared_inputs.items() if name in fed}
    boxes = [Box(f"input {name}", "input", name, described(x)) for name, x in inputs.items()]
    keys: dict[object, str] = {x: f"#{number}" for number, x in enumerate(network.workloads)}
    flows = [plan.flow() for plan in network._latest]
    reads = {workload: makers for own, _ in flows for workload, makers in own.items()}
    results: Sequence[object] = []
    # Values pass between the stages of a program with control flow outside any plan.
    if not network._routine:
        keys |= {position: box.key for position, box in enumerate(boxes)}
        results = flows[0][1]

    def made(makers: Iterable[object]) -> list[str]:
        return list(dict.fromkeys(keys[maker] for maker in makers if maker in keys))

    for workload in network.workloads:
        data: runtime.QueueDescriptor | None = getattr(workload, "data", None)
        outputs, source = (data.outputs, str(data.source or "")) if data else ((), "")
        gives = ", ".join(f"{handle.dtype.name}{list(handle.shape)}" for handle in outputs)
        title, detail = _text.tallied(workload.op_types), _text.shortened(gives, 40)
        boxes.append(
            Box(keys[workload], workload.backend, title, detail, made(reads[workload]), source)
        )
    for i, name in enumerate(network.output_names):
        boxes.append(Box(f"output {name}", "output", name, "", made(results[i : i + 1])))
    return boxes
