"""RNN, GRU and LSTM: on the fused op where it fits, and otherwise as a loop over the steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.control import while_loop
from proa.functions import index_add, index_select, stack
from proa.functions._arguments import cast_to
from proa.onnx._errors import quoted
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import are_constant, check_rank, check_shape, choice, kept
from proa.onnx._values import Known
from proa.rules.dtypes import int64

_Activation = Callable[[Tensor], Tensor]
_State = tuple[Tensor, Tensor]  # hidden and cell; only an LSTM's cell has elements

_BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(3, 8)

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + ops.abs(x)), ()),
    "elu": (ops.elu, (1.0,)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1), (0.2, 0.5)),
}
# Where ONNX has each of the fused op's gates.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


class _Direction(NamedTuple):
    """One pass over the sequence, with its gates in the fused op's order."""

    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    names: list[str]
    activations: list[_Activation]
    reverse: bool


@converter("RNN", "GRU", "LSTM")
def recurrent(node: Node) -> tuple[Tensor, ...]:
    direction = choice(node, "direction", ("forward", "reverse", "bidirectional"))
    count, is_batch_first = 2 if direction == "bidirectional" else 1, node.attr("layout")
    _check_shapes(node, count)
    x = node.tensor(0).transpose(0, 1) if is_batch_first else node.tensor(0)
    lengths = _lengths(node, x.shape[0]) if node.has(_LENGTHS) else None
    runs = []
    passes = zip(_parameters(node, count), _activations(node, count), strict=True)
    for i, ((input_weight, weight, input_bias, bias), activations) in enumerate(passes):
        peepholes = node.tensor(_PEEPHOLES)[i] if node.has(_PEEPHOLES) else None
        own = _Direction(weight, bias, peepholes, *activations, i == 1 or direction == "reverse")
        first = _first(node, _HIDDEN, i, x), _first(node, _CELL, i, x)
        runs.append(_run(node, own, ops.linear(x, input_weight, input_bias), first, lengths))
    sequences, hiddens, cells = zip(*runs, strict=True)
    y, states = stack(sequences, 1), [stack(each, is_batch_first or 0) for each in (hiddens, cells)]
    return y.permute(2, 0, 1, 3) if is_batch_first else y, *states


def _check_shapes(node: Node, count: int) -> None:
    check_rank(node, 0, "X", 3)
    check_rank(node, 2, "R", 3)
    size = node.attr("hidden_size", node.shape(2)[2])
    rows, batch = len(_GATES[node.op_type]) * size, node.shape(0)[0 if node.attr("layout") else 1]
    state = (batch, count, size) if node.attr("layout") else (count, batch, size)
    shapes = {
        "W": (count, rows, node.shape(0)[2]),
        "R": (count, rows, size),
        "B": (count, 2 * rows),
        "sequence_lens": (batch,),
        "initial_h": state,
        "initial_c": state,
        "P": (count, 3 * size),
    }
    for position, (name, shape) in enumerate(shapes.items(), 1):
        check_shape(node, position, name, shape)


def _lengths(node: Node, steps: int) -> Tensor:
    lengths = cast_to(node.tensor(_LENGTHS), int64)
    fits = (lengths >= 0) & ops.le(lengths, steps)
    return ops.checked(lengths, fits, "sequence_lens must be from 0 to the number of steps")


def _parameters(node: Node, count: int) -> list[list[Tensor]]:
    """Each direction's weights of the input and of the state, and then its two biases."""
    rows, size = (int(n) for n in node.shape(2)[1:])
    order = [slice(gate * size, (gate + 1) * size) for gate in _GATES[node.op_type]]

    def arranged(w: Any, r: Any, b: Any, join: Callable[[list[Any]], Any]) -> list[list[Any]]:
        each = [(w[i], r[i], b[i, :rows], b[i, rows:]) for i in range(count)]
        return [[join([x[gate] for gate in order]) for x in four] for four in each]

    if not are_constant(node, 1, 2, _BIAS):
        zeros = ops.full((count, 2 * rows), 0, node.dtype(0))
        bias = node.tensor(_BIAS) if node.has(_BIAS) else zeros
        return arranged(node.tensor(1), node.tensor(2), bias, ops.cat)

    def constants() -> list[list[Known]]:
        w, r = node.array(1), node.array(2)
        b = node.array(_BIAS) if node.has(_BIAS) else np.zeros((count, 2 * rows), r.dtype)
        return arranged(w, r, b, lambda parts: Known(np.concatenate(parts)))

    return [[x.tensor() for x in four] for four in kept(node, (1, 2, _BIAS), constants)]


def _activations(node: Node, count: int) -> list[tuple[list[str], list[_Activation]]]:
    """For each direction. The alphas and betas go, in order, to the functions that take one."""
    usual = _USUAL[node.op_type]
    names = [name.lower() for name in node.attr("activations") or usual * count]
    if len(names) not in (len(usual) * count, len(usual) * 2):
        raise ValueError(f"it needs {len(usual) * count} activations, but has {len(names)}")
    given = [iter(node.attr(name, [])) for name in ("activation_alpha", "activation_beta")]
    functions: list[_Activation] = []
    for name in names:
        if name not in _ACTIVATIONS:
            node.unsupported(f"the activation {quoted(name)}")
        function, defaults = _ACTIVATIONS[name]
        numbers = [next(own, default) for own, default in zip(given, defaults, strict=False)]
        functions.append(functools.partial(_applied, function, numbers))
    parts = [slice(i * len(usual), (i + 1) * len(usual)) for i in range(count)]
    return [(names[part], functions[part]) for part in parts]


def _applied(function: Callable[..., Tensor], numbers: list[float], x: Tensor) -> Tensor:
    return function(x, *numbers)


def _first(node: Node, position: int, direction: int, x: Tensor) -> Tensor:
    size = node.shape(2)[2] if position == _HIDDEN or node.op_type == "LSTM" else 0
    if not node.has(position):
        return ops.full((x.shape[1], size), 0, x.dtype)
    return ops.select(node.tensor(position), node.attr("layout", 0), direction).expand(
        x.shape[1], size
    )


def _run(
    node: Node, own: _Direction, fed: Tensor, first: _State, lengths: Tensor | None
) -> tuple[Tensor, ...]:
    """The hidden state at every step, and the last hidden state and cell."""
    if mode := _fused_mode(node, own):
        both = ops.recurrence(fed, *first, own.weight, own.bias, lengths, mode, own.reverse)[:2]
        sequence, last = both[0], [ops.select(x, 0, 0 if own.reverse else -1) for x in both]
    else:
        sequence, *last = _stepped(node, own, fed, first, lengths)
    if lengths is None:
        return sequence, *last
    is_running = ops.iota(fed.shape[0])[:, None, None] < lengths.unsqueeze(1)
    has_run = lengths.unsqueeze(1) > 0
    return ops.where(is_running, sequence, 0), *(ops.where(has_run, x, 0) for x in last)


def _fused_mode(node: Node, own: _Direction) -> str | None:
    if node.attr("clip") is not None or node.attr("input_forget") or own.peepholes is not None:
        return None
    if node.op_type == "RNN":
        return {"tanh": "RNN_TANH", "relu": "RNN_RELU"}.get(own.names[0])
    fits = own.names == _USUAL[node.op_type] and node.attr("linear_before_reset", 1)
    return node.op_type if fits else None


def _stepped(
    node: Node, own: _Direction, fed: Tensor, first: _State, lengths: Tensor | None
) -> tuple[Tensor, ...]:
    steps, cell = fed.shape[0], _CELLS[node.op_type]

    def step(done: Tensor, sequence: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        time = (ops.sub(steps - 1, done) if own.reverse else done).reshape(1)
        h, c = cell(node, own, index_select(fed, 0, time)[0], *state)
        if lengths is not None:
            is_running = time < lengths.unsqueeze(1)
            h, c = ops.where(is_running, h, state[0]), ops.where(is_running, c, state[1])
        return done + 1, index_add(sequence, 0, time, h.unsqueeze(0)), h, c

    start = ops.full((), 0, int64), ops.full((steps, *first[0].shape), 0, fed.dtype), *first
    return tuple(while_loop(lambda done, *_: ops.lt(done, steps), step, start)[1:])


def _clipped(node: Node, x: Tensor) -> Tensor:
    limit = node.attr("clip")
    return x if limit is None else x.clamp(-limit, limit)


def _rnn_cell(node: Node, own: _Direction, fed: Tensor, h: Tensor, c: Tensor) -> _State:
    return own.activations[0](_clipped(node, fed + ops.linear(h, own.weight, own.bias))), c


def _gru_cell(node: Node, own: _Direction, fed: Tensor, h: Tensor, c: Tensor) -> _State:
    (gate, propose), split = own.activations, 2 * own.weight.shape[1]
    mixed = ops.linear(h, own.weight[:split], own.bias[:split])
    reset, update = gate(_clipped(node, fed[:, :split] + mixed)).chunk(2, 1)
    if node.attr("linear_before_reset"):
        mixed = reset * ops.linear(h, own.weight[split:], own.bias[split:])
    else:
        mixed = ops.linear(reset * h, own.weight[split:], own.bias[split:])
    return (1 - update) * propose(_clipped(node, fed[:, split:] + mixed)) + update * h, c


def _lstm_cell(node: Node, own: _Direction, fed: Tensor, h: Tensor, c: Tensor) -> _State:
    squash, propose, show = own.activations
    admit, forget, candidate, output = (fed + ops.linear(h, own.weight, own.bias)).chunk(4, 1)

    def gate(total: Tensor, peephole: int, cell: Tensor) -> Tensor:
        if own.peepholes is not None:
            total = total + own.peepholes.chunk(3)[peephole] * cell
        return squash(_clipped(node, total))

    admit = gate(admit, 0, c)
    forget = 1 - admit if node.attr("input_forget") else gate(forget, 2, c)
    c = forget * c + admit * propose(_clipped(node, candidate))
    return gate(output, 1, c) * show(c), c


_CELLS = {"RNN": _rnn_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}
