import itertools

import mpmath
import torch

from proa import DTypeError, ShapeError
from tests.ops.rows.movement import out_of_range
from tests.ops.table import INF, NAN, NON_FLOATS, Bad, Given, Row, T, index, nonzero, positive

TIES = [2.0, NAN, -0.0, 0.0, 2.0, -INF, NAN, INF, -1.0, 2.0]
FOLDS = {"last": lambda _, new: new, "mul": torch.mul}


def ints(elements):
    return Given(elements, torch.int64)


def flags(elements):
    return Given(elements, torch.bool)


def scatter_fold(input, dim, index, src, combine="last"):
    """One write at a time: PyTorch gives a gradient also to what is overwritten."""
    index = index.long().expand(src.shape)
    if combine not in FOLDS:
        return input.scatter_reduce(dim, index, src, f"a{combine[:3]}")
    # This keeps `src` in the graph where it is empty.
    result = torch.where(torch.tensor(True), input, src.sum().to(input.dtype))
    for place in itertools.product(*map(range, src.shape)):
        target = list(place)
        target[dim : dim + 1 or None] = [index[place].item()] * min(src.ndim, 1)
        chosen = torch.zeros(input.shape, dtype=torch.bool)
        chosen[tuple(target)] = True
        result = torch.where(chosen, FOLDS[combine](result, src[place]), result)
    return result


def lattice(input, size, steps, start):
    input = input.contiguous().clone()

    def distance(index):
        return sum(i * stride for i, stride in zip(index, input.stride(), strict=False))

    strides = [distance(steps[j * input.ndim :]) for j in range(len(size))]
    return input.as_strided(size, strides, distance(start))


class LogGamma(torch.autograd.Function):
    """By mpmath, since PyTorch's trigamma has only about eight digits."""

    @staticmethod
    def forward(context, input, order):
        context.save_for_backward(input)
        context.order = order
        function = (lambda x: mpmath.psi(order - 1, x)) if order else mpmath.loggamma
        values = [float(function(x).real) for x in input.flatten().tolist()]
        return torch.tensor(values, dtype=torch.float64).to(input.dtype).view(input.shape)

    @staticmethod
    def backward(context, grad):
        return grad * LogGamma.apply(*context.saved_tensors, context.order + 1), None


ROWS = [
    Row(
        "scatter",
        scatter_fold,
        [
            (T(3, 4), 1, index(3, 5, below=4), T(3, 5)),
            (T(3, 4), 0, index(4, 1, below=3, dtype=torch.int32), T(4, 3)),
            (T(3, 2), -2, index(1, 2, below=3), T(2, 2)),
            (T(), 0, index(below=1), T()),
            (T(2, 3), -1, index(2, 0, below=3), T(2, 0)),
        ],
        bad=[
            Bad((T(3), 0, index(3, below=3), T(2)), ShapeError, "does not broadcast"),
            Bad((T(3, 2), 0, index(1, 1, below=3), T(1, 3)), ShapeError, "is larger than input"),
        ],
    ),
    Row(
        "scatter_fold",
        scatter_fold,
        [
            (T(3, 4), 1, index(3, 5, below=4), T(3, 5), "maximum"),
            (T(3, 2), 0, index(4, 1, below=3), T(4, 2), "minimum"),
            (T(3, domain=nonzero), 0, index(4, below=3), T(4, domain=nonzero), "mul"),
            (T(3), 0, index(4, below=3), T(4), "last"),
        ],
        [(Given([1, 5, 0]), 0, ints([0, 0, 1, 2, 2]), Given([1, 1, 2, 3, 3]), "maximum")],
        [
            out_of_range(T(3), 0, ints([3]), T(1), "mul"),
            Bad((T(3), 0, ints([0]), T(1), "sum"), ValueError, "combine must be"),
        ],
    ),
    Row(
        "wrap_index",
        lambda index, size, _: index.long() % size,
        [(ints([[0, -1, 3], [-4, 2, -2]]), 4, 1), (Given(-1, torch.int32), 3, 0), (ints([]), 0, 0)],
        bad=[Bad((T(2), 3, 0), DTypeError, "index must be int64 or int32")],
    ),
    Row(
        "repeated_positions",
        lambda counts, _: torch.repeat_interleave(counts.long()),
        [(ints([2, 2, 2]), 6), (ints([2, 0, 1]), 3), (flags([1, 0, 1] * 13), 26), (ints([]), 0)],
        bad=[
            Bad((ints([2, -1]), 1), ValueError, "must not be negative"),
            Bad((ints([2, 1]), 2), ShapeError, "add up to 3, not 2"),
            Bad((flags([1] * 20), 9), ShapeError, "add up to 20, not 9"),
            Bad((T(2), 2), DTypeError, "must be integers"),
        ],
    ),
    Row(
        "checked",
        lambda input, *_: input.clone(),
        [(T(2, 3), flags([1, 1]), "never"), (T(), flags([]), "never")],
        bad=[Bad((T(2), flags([1, 0]), "it's {so}"), ValueError, "it's {so}")],
    ),
    Row(
        "ranked",
        lambda input, dim, descending, start, end: input.argsort(
            dim=dim, descending=descending, stable=True
        ).narrow(dim, start, end - start),
        [
            (T(3, 50), 1, False, 0, 50),
            (T(200, 2), 0, True, 0, 3),
            (T(2, 90, 2), -2, False, 40, 45),
            (T(4), 0, True, 2, 2),
        ],
        [(Given(TIES), 0, False, 0, 10), (Given(TIES * 9), 0, True, 0, 90)],
        [Bad((T(3), 0, False, 0, 4), ShapeError, "no ranks from 0 up to 4")],
    ),
    Row(
        "sorted_places",
        lambda sequence, values, right: torch.searchsorted(
            sequence.contiguous(), values.contiguous(), right=right
        ),
        [
            (Given([[0, 1, 1, 3], [1, 1, 2, 5]]), T(2, 7), False),
            (Given([0, 1, 1, 3, 4]), Given([1, 4, -1, NAN]), True),
            (T(0), T(3), True),
        ],
        bad=[Bad((T(2, 3), T(3, 3), False), ShapeError, "must agree")],
    ),
    Row(
        "running_extreme",
        lambda input, dim, largest: (torch.cummax if largest else torch.cummin)(input, dim).indices,
        [(T(3, 6), 1, True), (T(5, 2, 2), 0, False), (T(), 0, True), (T(0, 2), 0, True)],
        [(Given(TIES), 0, True), (Given(TIES[2:]), 0, False)],
        [out_of_range(T(3), 1, True)],
    ),
    Row(
        "lattice",
        lattice,
        [
            (T(4, 5), (2, 3), (1, 1, 0, 1), (1, 1)),
            (T(9), (2, 2, 3), (3, 0, 2), (1,)),
            (T(3), (), (), (2,)),
            (T(3), (0, 2), (1, 7), (0,)),
        ],
        bad=[
            Bad((T(4), (3,), (2,), (0,)), ShapeError, "reaches index 4 in dim 0"),
            Bad((T(4), (3,), (-1,), (3,)), ValueError, "must not be negative"),
            Bad((T(4), (3,), (), (0,)), ShapeError, "do not lead"),
        ],
    ),
    Row(
        "diagonal",
        torch.diagonal,
        [(T(3, 4), 1, 0, 1), (T(3, 2, 4), -1, 2, 0), (T(2, 2), 5, 0, 1), (T(0, 3), 0, -1, -2)],
        bad=[Bad((T(3), 0, 0, -1), ShapeError, "are both 0"), out_of_range(T(2, 2), 0, 0, 2)],
    ),
    Row(
        "sliding_windows",
        torch.Tensor.unfold,
        [(T(2, 7), 1, 3, 2), (T(6, 2), -2, 2, 3), (T(4), 0, 4, 9), (T(), 0, 1, 1)],
        bad=[
            Bad((T(3), 0, 4, 1), ShapeError, "does not fit"),
            Bad((T(3), 0, 1, 0), ValueError, "step must be positive"),
        ],
    ),
    Row(
        "log_gamma",
        LogGamma.apply,
        [(T(2, 3, domain=positive), 0), (Given([-2.3, -0.4, 30.0]), 1), (T(domain=positive), 3)],
        bad=[Bad((T(2), -1), ValueError, "must not be negative")],
        refuses=NON_FLOATS,
    ),
]
