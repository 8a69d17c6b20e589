"""Pooling. The references visit each window in Python, since PyTorch pads both sides alike."""

import itertools
import math
from dataclasses import replace

import torch

from proa import DTypeError, ShapeError
from tests.ops.table import INF, NAN, Bad, Given, Row, T


def sliding(plane, kernel, stride, padding, dilation, ceil_mode):
    """For each axis and each window, its places in the input, and how many it has with padding."""
    axes = []
    for i, size in enumerate(plane):
        end, span = size + padding[len(plane) + i], dilation[i] * (kernel[i] - 1) + 1
        last = min(end - span + stride[i] - 1, size - 1) if ceil_mode else end - span
        windows = [range(s, s + span, dilation[i]) for s in range(-padding[i], last + 1, stride[i])]
        axes.append([([p for p in w if 0 <= p < size], sum(p < end for p in w)) for w in windows])
    return axes


def adaptive(plane, counts):
    return [
        [(range(i * size // n, math.ceil((i + 1) * size / n)), None) for i in range(n)]
        for size, n in zip(plane, counts, strict=True)
    ]


def pooled(input, axes, reduce):
    plane = input.shape[-len(axes) :]
    numbers, flat = torch.arange(math.prod(plane)).reshape(plane), input.flatten(-len(axes))
    results = []
    for window in itertools.product(*axes):
        places = torch.stack([numbers[p] for p in itertools.product(*[taps for taps, _ in window])])
        results.append(reduce(flat[..., places], places, [padded for _, padded in window]))
    return torch.stack(results, -1).unflatten(-1, [len(axis) for axis in axes])


def largest_place(items, places, _):
    rows = items.detach().reshape(-1, 1, len(places))
    found = (
        torch.nn.functional.max_pool2d(rows, (1, len(places)), return_indices=True)[1]
        if len(rows)
        else rows[..., 0].long()
    )
    return places[found.reshape(items.shape[:-1])]


def max_pool_indices(input, *window):
    return pooled(input, sliding(input.shape[-len(window[0]) :], *window), largest_place)


def max_pool(input, *window):
    rank, indices = len(window[0]), max_pool_indices(input, *window)
    return input.flatten(-rank).gather(-1, indices.flatten(-rank)).reshape(indices.shape)


def max_pool_grad(grad, input, *window):
    rank, indices = len(window[0]), max_pool_indices(input, *window)
    if not grad.is_floating_point():
        raise TypeError("not a float")
    empty = torch.zeros_like(input).flatten(-rank)
    return empty.scatter_add(-1, indices.flatten(-rank), grad.flatten(-rank)).reshape(input.shape)


def adaptive_max_pool_indices(input, counts):
    return pooled(input, adaptive(input.shape[-len(counts) :], counts), largest_place)


def avg_pool(input, *rest):
    *window, count_padding, divisor = rest

    def average(items, places, padded):
        return items.mean(-1) * (
            len(places) / (divisor or (math.prod(padded) if count_padding else len(places)))
        )

    return pooled(input, sliding(input.shape[-len(window[0]) :], *window), average)


def adaptive_avg_pool(input, counts):
    axes = adaptive(input.shape[-len(counts) :], counts)
    return pooled(input, axes, lambda items, *_: items.mean(-1))


def adjoint(pool, output_size=False):
    def reference(grad, plane, *rest):
        input = grad.new_zeros((*grad.shape[: -len(plane)], *plane))
        rest = (grad.shape[-len(plane) :],) if output_size else rest
        return torch.func.vjp(lambda x: pool(x, *rest), input)[1](grad)[0]

    return reference


SLIDING = [
    (T(3, 3, 4, 5), (2, 2), (2, 2), (0, 0, 0, 0), (1, 1), False),
    (T(5, 4, 5), (3, 3), (2, 2), (1, 1, 1, 0), (1, 1), True),
    (T(2, 7), (3,), (2,), (3, 1), (2,), True),
    (T(2, 3, 2, 4), (2, 1, 3), (1, 2, 3), (1, 0, 0, 0, 0, 2), (1, 1, 1), False),
    (T(0, 4), (2,), (2,), (0, 0), (1,), False),
]
AVERAGES = [
    (*sample, *how)
    for sample, how in zip(
        SLIDING, [(True, 0), (True, 0), (False, 0), (True, 5), (False, 0)], strict=True
    )
]
ADAPTIVE = [(T(3, 3, 5, 4), (3, 2)), (T(2, 3), (5,)), (T(2, 3, 4), (1, 3, 3)), (T(0, 3), (2,))]
TIES = Given([[1.0, 1.0, 0.0, 1.0], [NAN, 2.0, NAN, 1.0], [-INF] * 4, [0.0, INF, INF, -0.0]])
SINGULAR = [
    (TIES, (3,), (1,), (1, 1), (1,), False),
    (TIES, (2, 2), (2, 2), (0,) * 4, (1, 1), False),
]
BAD = [
    Bad((T(2), (1, 1), (1, 1), (0,) * 4, (1, 1)), ShapeError, "does not have 2 axes"),
    Bad((T(2, 0), (1,), (1,), (0, 0), (1,)), ShapeError, "is empty along an axis"),
    Bad((T(2), (3,), (1,), (0, 0), (1,)), ShapeError, r"a window of \(3,\) .* does not fit"),
    Bad((T(2), (1,), (0,), (0, 0), (1,)), ValueError, "stride must be from 1"),
    Bad((T(2), (1,), (1,), (0,), (1,)), ValueError, "padding must be 2 numbers"),
    Bad((T(2), (2,), (1,), (0, 2), (1,)), ValueError, "would hold nothing"),
    Bad((T(1), (2,), (1,), (1, 1), (2,)), ValueError, "would hold nothing"),
    Bad((T(2, dtype=torch.bool), (1,), (1,), (0, 0), (1,)), DTypeError, "bool"),
]
BAD_ADAPTIVE = [
    Bad((T(2), (-1,)), ValueError, "output_size must be from 0"),
    Bad((T(2), ()), ValueError, "one to three axes"),
]


def result_of(x, *window):
    return T(
        *x.shape[: -len(window[0])], *map(len, sliding(x.shape[-len(window[0]) :], *window[:5]))
    )


ROWS = [
    Row("max_pool", max_pool, SLIDING, SINGULAR, BAD),
    Row("max_pool_indices", max_pool_indices, SLIDING, SINGULAR, BAD),
    Row(
        "max_pool_grad",
        max_pool_grad,
        [(result_of(*sample), *sample) for sample in SLIDING],
        [(result_of(T(4, 4), *sample[1:]), *sample) for sample in SINGULAR],
        [Bad((T(3, 3, 2, 3), *SLIDING[0]), ShapeError, "grad has shape")],
    ),
    Row(
        "adaptive_max_pool_indices",
        adaptive_max_pool_indices,
        ADAPTIVE,
        [(TIES, (3,))],
        BAD_ADAPTIVE,
    ),
    Row("avg_pool", avg_pool, AVERAGES, [(*sample, True, 0) for sample in SINGULAR], BAD),
    Row(
        "avg_pool_grad",
        adjoint(avg_pool),
        [(result_of(x, *rest), x.shape[-len(rest[0]) :], *rest) for x, *rest in AVERAGES],
        bad=[Bad((T(3), (4,), (2,), (2,), (0, 0), (1,)), ShapeError, "grad_output has shape")],
    ),
    Row("adaptive_avg_pool", adaptive_avg_pool, ADAPTIVE, [(TIES, (3,))], BAD_ADAPTIVE),
    Row(
        "adaptive_avg_pool_grad",
        adjoint(adaptive_avg_pool, output_size=True),
        [(T(*x.shape[: -len(n)], *n), x.shape[-len(n) :]) for x, n in ADAPTIVE],
        bad=[Bad((T(2), (2, 2)), ShapeError, "has fewer axes")],
    ),
]
ROWS = [replace(row, costly=True) for row in ROWS]
