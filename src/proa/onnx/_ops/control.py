"""If, Loop and Scan. What import can decide is written out, and the rest becomes cond or while."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir

import proa
from proa import _C_ops as ops
from proa import ir
from proa._C import Tensor
from proa._capture.blocks import tracing_block
from proa._capture.control import cond, while_loop
from proa._capture.recorder import ProgramRecorder
from proa._capture.sizes import unwrapped
from proa._capture.source import CaptureError
from proa.autograd._recorder import active
from proa.functions._movement import along
from proa.ir._sizes import size_max
from proa.onnx._errors import ModelError, Undecided
from proa.onnx._evaluation import demanded, peeked
from proa.onnx._graphs import graphs_in, initial
from proa.onnx._node import Node, converter
from proa.onnx._schemas import plain
from proa.onnx._values import Item, Known, as_int, as_tensor
from proa.rules import dtypes

_MOST_UNROLLED_NODES = 512
_FIRST_CAPACITY = 16  # iterations, for the scan outputs of a loop whose length is open
_TRUE = Known(np.True_)


def _as_tensors(item: Any) -> Any:
    if isinstance(item, list):
        return [_as_tensors(part) for part in item]
    return None if item is None else as_tensor(item)


@converter("If")
def branch(node: Node) -> tuple[Item, ...]:
    def run(taken: object) -> list[Item]:
        return node.run(node.attr("then_branch" if taken else "else_branch"), [])

    if active() and node.known(0) is None:
        try:
            return tuple(
                cond(
                    node.tensor(0), lambda: _as_tensors(run(True)), lambda: _as_tensors(run(False))
                )
            )
        except ModelError:
            raise
        except (CaptureError, ValueError, IndexError) as error:
            # The branches differ in rank, say, or one makes no sense for these shapes.
            cause = str(error).partition("\n")[0]
            return tuple(run(demanded(node.item(0), f"{cause}; so the condition")))
    return tuple(run(node.array(0)))


class _Turn(NamedTuple):
    """What one iteration gives."""

    goes_on: Item
    states: list[Item]
    scanned: list[Item]


class _Loop(NamedTuple):
    body: onnx_ir.Graph
    step: Callable[[Item, Item, list[Item]], _Turn]  # of the counter, the condition and the states
    count: Any  # an int, a symbolic size, a 0-d tensor, or None for no limit
    is_exact: bool  # or else the condition may end the loop sooner
    scan_count: int

    def run(self, goes_on: Item, states: list[Item]) -> tuple[list[Item], list[Tensor]]:
        """The final states, and the scan outputs with the iterations along their first axis."""
        if not active() or any(not isinstance(x, Tensor | Known) for x in states):
            return self._written_out(goes_on, states)
        nodes = sum(map(len, graphs_in(self.body))) + 1
        if (
            self.is_exact
            and isinstance(self.count, int)
            and self.count * nodes <= _MOST_UNROLLED_NODES
        ):
            return self._written_out(goes_on, states)
        try:
            return self._recorded(as_tensor(goes_on), _as_tensors(states))
        except (CaptureError, Undecided) as error:
            # The body needs to know its iteration, or changes a rank.
            if isinstance(error, Undecided) and error.is_up_to_inputs:
                raise
            return self._written_out(goes_on, states)

    def _written_out(self, goes_on: Item, states: list[Item]) -> tuple[list[Item], list[Tensor]]:
        count = self.count
        if count is not None:
            count = int(demanded(count, "the trip count") if isinstance(count, Tensor) else count)
        rows: list[list[Item]] = []
        while (count is None or len(rows) < count) and demanded(goes_on, "the condition"):
            goes_on, states, scanned = self.step(Known(np.int64(len(rows))), goes_on, states)
            rows.append(scanned)
        if not rows:
            return states, self._no_rows(states)
        return states, [proa.stack(_as_tensors(list(column))) for column in zip(*rows, strict=True)]

    def _no_rows(self, states: list[Item]) -> list[Tensor]:
        types = self._scanned_types(states)
        return [
            ops.full((0, *[n if n is not None else 0 for n in shape]), 0, dtype)
            for shape, dtype in types
        ]

    def _scanned_types(self, states: list[Item]) -> list[tuple[list[Any], dtypes.DType]]:
        """Found by recording an iteration that is thrown away. A size that it computes is None."""
        if not self.scan_count:
            return []
        recorder = active() or ProgramRecorder(ir.Program())
        assert isinstance(recorder, ProgramRecorder)
        with tracing_block(recorder.state, "loop") as trace:
            counter = recorder.state.new_tensor(ir.Value((), dtypes.int64))
            scanned = _as_tensors(self.step(counter, _TRUE, states).scanned)
            own = {name for names in ir.definitions(trace.block.ops).values() for name in names}
            return [
                ([None if own & ir.symbols_in(unwrapped(n)) else n for n in x.shape], x.dtype)
                for x in scanned
            ]

    def _recorded(self, goes_on: Tensor, states: list[Item]) -> tuple[list[Item], list[Tensor]]:
        types = self._scanned_types(states)
        if any(size is None for shape, _ in types for size in shape):
            raise Undecided("the shape of a scan output is computed by the body")
        is_sized = self.is_exact and not isinstance(self.count, Tensor)
        capacity = as_int(size_max(unwrapped(self.count), 0)) if is_sized else _FIRST_CAPACITY
        buffers = [ops.full((capacity, *shape), 0, dtype) for shape, dtype in types]

        def holds(counter: Tensor, goes_on: Tensor, *_: object) -> Tensor:
            return goes_on if self.count is None else goes_on & (counter < self.count)

        def advance(
            counter: Tensor, _: Tensor, states: list[Item], buffers: list[Tensor]
        ) -> list[Any]:
            turn = self.step(counter, _TRUE, states)
            if buffers and not is_sized:
                # Doubling keeps the number of shapes, and so of plans, small.
                full = buffers
                is_full = counter >= full[0].shape[0]
                buffers = cond(is_full, lambda: [ops.cat([x, x], 0) for x in full], lambda: full)
            rows = [ops.unsqueeze(as_tensor(x), 0) for x in turn.scanned]
            written = [
                ops.scatter(x, 0, along(counter, row.shape, 0), row)
                for x, row in zip(buffers, rows, strict=True)
            ]
            return [
                counter + 1,
                ops.reshape(as_tensor(turn.goes_on), ()),
                _as_tensors(turn.states),
                written,
            ]

        start = [ops.full((), 0, dtypes.int64), ops.reshape(goes_on, ()), states, buffers]
        counter, _, states, buffers = while_loop(holds, advance, start)
        return states, buffers if is_sized else [ops.slice(x, 0, 0, counter) for x in buffers]


@converter("Loop")
def loop(node: Node) -> tuple[Item, ...]:
    body, states = node.attr("body"), node.inputs[2:]
    if len(body.inputs) != 2 + len(states) or len(body.outputs) <= len(states):
        raise ValueError(f"its body does not take and give a condition and {len(states)} values")

    def step(counter: Item, goes_on: Item, states: list[Item]) -> _Turn:
        verdict, *results = node.run(body, [counter, goes_on, *states])
        return _Turn(verdict, results[: len(states)], results[len(states) :])

    count = _trip_count(node.item(0))
    first = node.item(1) if node.has(1) else _TRUE
    starts = peeked(first)
    is_exact = count is not None and starts is not None and bool(starts) and _keeps_condition(body)
    scan_count = len(body.outputs) - 1 - len(states)
    states, scanned = _Loop(body, step, count, is_exact, scan_count).run(first, states)
    return (*states, *scanned)


def _trip_count(item: Item) -> Any:
    if item is None:
        return None
    if isinstance(item, Known):
        return as_int(item.array.item())
    known = peeked(item)
    return ops.reshape(as_tensor(item), ()) if known is None else int(known.item())


def _keeps_condition(body: onnx_ir.Graph) -> bool:
    """Whether the condition that the body gives is the one it took, or the constant true."""
    value: Any = body.outputs[0]
    while (source := value.producer()) and source.op_type in ("Identity", "Cast"):
        value = source.inputs[0]
    if source and source.op_type == "Constant" and "value" in source.attributes:
        given = source.attributes["value"]
        return not given.is_ref() and bool(plain(given).array.all())
    return value is body.inputs[1] or (
        value.is_initializer() and not value.is_graph_input() and bool(initial(value).array.all())
    )


@converter("Scan")
def scan(node: Node) -> tuple[Item, ...]:
    if node.opset > 8:
        return _scan(node, node.inputs)
    if node.has(0):
        node.unsupported("sequence_lens")
    # In opset 8, every input and output has a batch axis in front.
    batch = zip(*[proa.unbind(as_tensor(x)) for x in node.inputs[1:]], strict=True)
    results = [_scan(node, list(example)) for example in batch]
    return tuple(proa.stack(_as_tensors(list(column))) for column in zip(*results, strict=True))


def _scan(node: Node, inputs: list[Item]) -> tuple[Item, ...]:
    body, carried = node.attr("body"), len(inputs) - node.attr("num_scan_inputs")
    if not 0 <= carried < len(inputs) == len(body.inputs) or len(body.outputs) < carried:
        raise ValueError("its inputs do not match num_scan_inputs and its body")

    def listed(name: str, count: int) -> list[int]:
        return node.attr(name) or [0] * count

    sources = _as_tensors(inputs[carried:])
    directions = node.attr("directions") or listed("scan_input_directions", len(sources))
    axes = listed("scan_input_axes", len(sources))
    sources = [proa.movedim(x, axis, 0) for x, axis in zip(sources, axes, strict=True)]
    length = sources[0].shape[0]
    sources = [ops.reshape(x, (length, *x.shape[1:])) for x in sources]  # checks their lengths
    sources = [proa.flip(x, 0) if back else x for x, back in zip(sources, directions, strict=True)]

    def step(counter: Item, _: Item, states: list[Item]) -> _Turn:
        results = node.run(body, [*states, *[_row(x, counter) for x in sources]])
        return _Turn(_TRUE, results[:carried], results[carried:])

    count = len(body.outputs) - carried
    states, scanned = _Loop(body, step, length, True, count).run(_TRUE, inputs[:carried])
    ways = zip(
        scanned,
        listed("scan_output_directions", count),
        listed("scan_output_axes", count),
        strict=True,
    )
    return (
        *states,
        *[proa.movedim(proa.flip(x, 0) if back else x, 0, axis) for x, back, axis in ways],
    )


def _row(x: Tensor, counter: Item) -> Tensor:
    if isinstance(counter, Known):
        return ops.select(x, 0, int(counter.array))
    return ops.reshape(proa.index_select(x, 0, as_tensor(counter)), x.shape[1:])
