"""Recurrent layers: ONNX's own ops where they can give what is read, and otherwise a loop."""

from __future__ import annotations

from typing import Any

from proa.ir import OpDesc, TensorType, Value, literal, ops
from proa.ir._sizes import size_max, size_min
from proa.onnx._export.control import counted_loop
from proa.onnx._export.graph import Graph, form
from proa.onnx._export.layers import operands_of
from proa.onnx._export.movement import taken
from proa.onnx._export.reductions import flipped
from proa.rules.dtypes import float32

# Where ONNX finds each of its gates among ours.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}


@form("recurrence")
def recurrence(
    g: Graph,
    op: OpDesc,
    input: Value,
    hidden: Value,
    cell: Value,
    weight: Value,
    bias: Value,
    lengths: Value | None,
    mode: str,
    reverse: bool,
) -> list[Value]:
    """Both ways are written, and what nothing reads is dropped later."""
    steps = input.shape[0]

    def step(turn: Value, h: Value, c: Value) -> list[Value]:
        time = ops.sub(steps - 1, turn) if reverse else turn
        fed, mixed = taken(g, input, 0, time), ops.linear(h, weight, bias)
        states = list(ops.cell_step(fed, mixed, h, c, mode))
        if lengths is not None:
            is_running = ops.gt(ops.unsqueeze(lengths, 1), time)
            ended = h, c, literal(0)
            states = [ops.where(is_running, x, y) for x, y in zip(states, ended, strict=True)]
        return states[:2] + states

    results = counted_loop(g, steps, [hidden, cell], step)[2:]
    results = [flipped(g, x) for x in results] if reverse else results
    projection = operands_of(input, "linear")
    is_plain = lengths is None and 0 not in input.shape and isinstance(weight.shape[1], int)
    if projection and is_plain and input.dtype is float32:
        results[0], last_cell = _native(g, op, *projection)
        start, end = (0, size_min(steps, 1)) if reverse else (size_max(steps - 1, 0), steps)
        g.rows[g.wire(results[1]), start, end] = last_cell
    return results


def _native(
    g: Graph, op: OpDesc, x: Value, x_weight: Value, x_bias: Value | None = None
) -> tuple[Value, Value]:
    """The hidden states, and the last cell."""
    _, hidden, cell, weight, bias = op.operands
    mode, size = op.descriptor.mode, weight.shape[1]

    def reordered(value: Value) -> Value:
        parts = [ops.slice(value, 0, i * size, (i + 1) * size, 1) for i in _GATES[mode]]
        return ops.unsqueeze(ops.cat(parts, 0), 0)

    biases = ops.cat([reordered(x_bias or ops.zeros_like(bias)), reordered(bias)], 1)
    inputs = [x, reordered(x_weight), reordered(weight), biases, None, ops.unsqueeze(hidden, 0)]
    state = TensorType((1, *hidden.shape), float32)
    types = [TensorType((x.shape[0], *state.shape), float32)]
    direction = "reverse" if op.descriptor.reverse else "forward"
    named: dict[str, Any] = {"hidden_size": size, "direction": direction}
    if mode == "LSTM":
        inputs, types = [*inputs, ops.unsqueeze(cell, 0)], [*types, state, state]
    elif mode == "GRU":
        named["linear_before_reset"] = 1
    else:
        named["activations"] = [mode.removeprefix("RNN_").title()]
    results = g.node_of(mode.partition("_")[0], inputs, types, **named)
    last_cell = results[2] if mode == "LSTM" else ops.unsqueeze(cell, 0)
    return ops.reshape(results[0], op.outputs[0].shape), last_cell
