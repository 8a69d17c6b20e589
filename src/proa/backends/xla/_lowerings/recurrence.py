"""Recurrent layers as loops over the rules' own steps, so that the text does not grow with time."""

from __future__ import annotations

from typing import Any

from proa.backends.xla._arrays import Array, Operand, full, where
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import entry, repeat, total, with_entry
from proa.backends.xla._scalars import widened
from proa.backends.xla._text import Sizes
from proa.ir import ops
from proa.rules.dtypes import compute_dtype


@lowers("recurrence")
def recurrence(
    site: Site,
    input: Array,
    hidden: Array,
    cell: Array,
    weight: Array,
    bias: Array,
    lengths: Array | None,
    mode: str,
    reverse: bool,
) -> list[Array]:
    input, hidden, cell, weight, bias = map(widened, (input, hidden, cell, weight, bias))
    steps = input.shape[0]

    def turn(i: Array, h: Array, c: Array, *kept: Array) -> list[Array]:
        t = _time(i, steps, reverse)
        (mixed,) = site.formula(ops.linear, h, weight, bias)
        new = site.formula(ops.cell_step, entry(input, t), mixed, h, c, mode)
        ended: list[Operand] = [h, c, 0]
        now = [_running(lengths, t, x, old) for x, old in zip(new, ended, strict=True)]
        return [*now[:2], *[with_entry(all_, t, x) for all_, x in zip(kept, now, strict=True)]]

    room = [_zeros(site, shape) for shape in site.shapes]
    return repeat(0, steps, [hidden, cell, *room], turn)[2:]


@lowers("recurrence_grad")
def recurrence_grad(site: Site, *arguments: Any) -> list[Array] | None:
    *tensors, lengths, mode, reverse = arguments[:11]
    *grads, input, hidden, cell, weight, _ = map(widened, tensors)
    hiddens, cells, gates = map(widened, arguments[11:14])
    if 0 in input.shape:
        return None
    (hiddens_before,) = site.formula(ops.states_before, hiddens, hidden, reverse)
    (cells_before,) = site.formula(ops.states_before, cells, cell, reverse)
    steps, saved = input.shape[0], (gates, hiddens, cells, hiddens_before, cells_before)

    def turn(i: Array, dh: Array, dc: Array, *kept: Array) -> list[Array]:
        t = _time(i, steps, not reverse)
        dh, dc = dh + entry(grads[0], t), dc + entry(grads[1], t)
        now = [entry(x, t) for x in (grads[2], *saved)]
        d_fed, d_mixed, d_direct, d_cell = site.formula(ops.cell_step_back, dh, dc, *now, mode)
        (carried,) = site.formula(ops.matmul, d_mixed, weight)
        found = [_running(lengths, t, x, 0) for x in (d_fed, d_mixed)]
        return [
            _running(lengths, t, d_direct + carried, dh),
            _running(lengths, t, d_cell, dc),
            *[with_entry(all_, t, x) for all_, x in zip(kept, found, strict=True)],
        ]

    room = [_zeros(site, x.shape) for x in (hidden, cell, input, input)]
    d_hidden, d_cell, d_input, d_mixed = repeat(0, steps, room, turn)
    rows = d_mixed.reshaped((steps * input.shape[1], input.shape[2]))
    earlier = hiddens_before.reshaped((rows.shape[0], hidden.shape[1]))
    (d_weight,) = site.formula(ops.matmul, rows.permuted([1, 0]), earlier)
    return [d_input, d_hidden, d_cell, d_weight, total(rows, "add", [0]).reshaped(rows.shape[1:])]


def _time(i: Array, steps: int, reverse: bool) -> Array:
    return i * -1 + (steps - 1) if reverse else i


def _running(lengths: Array | None, t: Array, running: Array, ended: Operand) -> Array:
    if lengths is None:
        return running
    return where(lengths.reshaped((*lengths.shape, 1)) > t, running, ended)


def _zeros(site: Site, shape: Sizes) -> Array:
    return full(site.function, 0, compute_dtype(site.dtype), shape)
