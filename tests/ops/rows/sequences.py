"""Resampling, the recurrent layer, and the cross entropy of probabilities."""

import torch
import torch.nn.functional as F

from proa import DTypeError, ShapeError
from tests.ops.table import NON_FLOATS, Bad, Given, Row, T, index


def as_matrix(places, weight, size):
    return (F.one_hot(places, size) * weight[..., None]).sum(1)


def times(input, dim, matrix):
    return (input.movedim(dim, -1) @ matrix).movedim(-1, dim)


def step(fed, mixed, h, c, mode):
    if mode == "LSTM":
        i, f, g, o = (fed + mixed).tensor_split(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        return o * (f * c + i * g).tanh(), f * c + i * g, torch.cat([i, f, g, o], 1)
    if mode == "GRU":
        r, z, _ = (fed + mixed).sigmoid().tensor_split(3, 1)
        share = mixed.tensor_split(3, 1)[2]
        n = (fed.tensor_split(3, 1)[2] + r * share).tanh()
        return (1 - z) * n + z * h, c, torch.cat([r, z, n, share], 1)
    return (torch.tanh if mode == "RNN_TANH" else torch.relu)(fed + mixed), c, c


def recurrence(input, h, c, weight, bias, lengths, mode, reverse):
    results = {}
    for t in sorted(range(len(input)), reverse=reverse):
        new = step(input[t], F.linear(h, weight, bias), h, c, mode)
        if lengths is not None:
            kept = (h, c, torch.zeros_like(new[2]))
            new = [torch.where(lengths[:, None] > t, *pair) for pair in zip(new, kept, strict=True)]
        h, c, _ = results[t] = new
    return tuple(torch.stack([results[t][k] for t in sorted(results)]) for k in range(3))


def layer(mode, steps, batch, size, lengths=None, reverse=False):
    width = {"LSTM": 4, "GRU": 3}.get(mode, 1) * size
    state = (T(batch, size), T(batch, size * (mode == "LSTM")))
    lengths = lengths and Given(lengths, torch.int64)
    return T(steps, batch, width), *state, T(width, size), T(width), lengths, mode, reverse


def layer_and_outputs(mode, steps, batch, size, *rest, wanted):
    widths = (size, size * (mode == "LSTM"), 0 if mode.startswith("RNN") else 4 * size)
    outputs = [T(steps, batch, width, domain=lambda x: x / 2) for width in widths]
    flags = [name in wanted for name in ("input", "hidden", "cell", "weight", "bias")]
    return *outputs, *layer(mode, steps, batch, size, *rest), *outputs, *flags


def log_loss(input, target):
    """Spelled out, since PyTorch's own has no higher derivatives by the target.

    It takes the same dtypes.
    """
    F.binary_cross_entropy(*(torch.zeros_like(x).amax() for x in (input, target)))
    return -target * input.log() - (1 - target) * (-input).log1p()


def probability(x):
    return 0.5 + x / 5


ROWS = [
    Row(
        "resample",
        lambda x, dim, places, weight: times(x, dim, as_matrix(places, weight, x.shape[dim]).T),
        [
            (T(2, 4, 3), 1, index(5, 3, below=4), T(5, 3)),
            (T(11, 4), -1, index(3, 4, below=4), T(3, 4)),
            (T(0, 4), 1, index(3, 2, below=4), T(3, 2)),
        ],
        bad=[
            Bad((T(2), 0, index(3, 2, below=2), T(3, 1)), ShapeError, "matrices of one shape"),
        ],
        refuses=NON_FLOATS,
    ),
    Row(
        "resample_adjoint",
        lambda x, dim, places, weight, size: times(x, dim, as_matrix(places, weight, size)),
        [
            (T(2, 5, 3), 1, index(5, 3, below=4), T(5, 3), 6),
            (T(11, 3), -1, index(3, 4, below=4), T(3, 4), 4),
        ],
        bad=[
            Bad((T(2), 0, index(3, 2, below=2), T(3, 2), 2), ShapeError, "does not match"),
        ],
        refuses=NON_FLOATS,
    ),
    Row(
        "recurrence",
        recurrence,
        [
            layer("RNN_TANH", 2, 3, 2),
            layer("RNN_RELU", 1, 2, 3),
            layer("LSTM", 2, 2, 2, [1, 2], True),
            layer("GRU", 2, 2, 2, [2, 1]),
        ],
        bad=[
            Bad((*layer("GRU", 1, 1, 2)[:-2], "LSTM", False), ShapeError, "weight has shape"),
            Bad(layer("Elman", 1, 1, 2), ValueError, "mode Elman is unknown"),
            Bad((T(1, 1, 2, dtype=torch.float32), *layer("RNN_TANH", 1, 1, 2)[1:]), DTypeError, ""),
        ],
        refuses=NON_FLOATS,
        unrolled_orders=1,
    ),
    # Its values and derivatives are also the derivatives of the row above.
    Row(
        "recurrence_grad",
        None,
        [
            layer_and_outputs("RNN_TANH", 2, 2, 2, wanted="input weight"),
            layer_and_outputs("LSTM", 2, 2, 1, [2, 1], wanted="input cell"),
            layer_and_outputs("GRU", 2, 1, 2, None, True, wanted="input hidden bias"),
        ],
        unrolled_orders=0,
    ),
    Row(
        "log_loss",
        log_loss,
        [(T(3, 19, domain=probability), T(3, 19, domain=probability))],
    ),
]
