"""Creation, views and the ops that copy."""

import torch

import proa
from proa import DTypeError, ShapeError
from tests.ops.modes import TO_PROA
from tests.ops.table import INF, NAN, Bad, Given, Row, T, index, positive

ONE_OF_EACH = [(T(3, 4),), (T(),), (T(0, 2),)]
STATE = Given([7, 3], torch.int64)
NEGATIVE = "has a negative size"


def out_of_range(*arguments):
    return Bad(arguments, IndexError, "is out of range")


def slice_scatter(input, src, dim, start, step):
    return input.slice_scatter(src, dim, start, start + src.shape[dim] * step, step)


def scatter_add(input, dim, index, src):
    used = src[tuple(slice(size) for size in index.shape)]
    return input.scatter_add(dim, index.long(), used)


def draws(op):
    sizes = [
        ((3, 37), proa.float32),
        ((5,), proa.float64),
        ((), proa.float16),
        ((0,), proa.float32),
    ]
    bad = [
        Bad((STATE, (2,), proa.int64), DTypeError, "dtype must be floating point"),
        Bad((T(2), (2,), proa.float32), ShapeError, "state must be an int64"),
    ]
    return Row(op, None, [(STATE, *rest) for rest in sizes], bad=bad)


ROWS = [
    Row(
        "full",
        lambda size, value, dtype: torch.full(size, value, dtype=dtype),
        [((2, 3), 3, dtype) for dtype in TO_PROA.values()]
        + [((), -0.1, proa.float64), ((0,), True, proa.int8), ((2,), 2**62 + 1, proa.int64)],
        [((2,), value, proa.float32) for value in (INF, NAN)],
        [Bad(((2, -1), 0, proa.float32), ShapeError, NEGATIVE)],
    ),
    Row("iota", torch.arange, [(37,), (1,), (0,)], bad=[Bad((-1,), ShapeError, NEGATIVE)]),
    draws("random_uniform"),
    draws("random_normal"),
    Row(
        "random_integers",
        None,
        [(STATE, (3, 37), -5, 9), (STATE, (), 0, 2**62), (STATE, (0,), 0, 1)],
        bad=[Bad((STATE, (2,), 3, 3), ValueError, "low 3 must be less than high 3")],
    ),
    Row("random_permutation", None, [(STATE, 37), (STATE, 1), (STATE, 0)]),
    Row("clone", torch.clone, ONE_OF_EACH),
    Row("detach", torch.detach, ONE_OF_EACH, differences=False),
    Row(
        "reattach",
        lambda value, history: value.detach() + (history - history.detach()),
        [(x, x) for (x,) in ONE_OF_EACH],
        bad=[Bad((T(2), T(3)), ShapeError, "differ")],
        differences=False,
    ),
    Row(
        "cast",
        torch.Tensor.to,
        [(x, proa.float64) for (x,) in ONE_OF_EACH],
        [(T(3, 37, domain=positive), dtype) for dtype in TO_PROA.values()]
        + [
            (Given([0.0, -0.0, 0.5, -2.7, 1e5, INF, NAN]), d)
            for d in (proa.float16, TO_PROA[torch.bool])
        ]
        + [(Given([-2.7, -0.5, 2.5, 100.9]), proa.int8)],
    ),
    Row(
        "reshape",
        torch.reshape,
        [
            (T(2, 3, 4), (6, -1)),
            (T(2, 3, 4), (2, 1, 3, 2, 2)),
            (T(2, 3), (3, 2)),
            (T(), (1, 1)),
            (T(1), ()),
            (T(0, 3), (3, 0, 2)),
        ],
        bad=[
            Bad((T(2, 3), (4, 2)), ShapeError, r"shape \(2, 3\) cannot be reshaped to \(4, 2\)"),
            Bad((T(2, 3), (4, -1)), ShapeError, "cannot be reshaped"),
            Bad((T(2, 3), (-1, -1)), ShapeError, "one size of -1"),
            Bad((T(0), (0, -1)), ShapeError, "cannot be reshaped"),
        ],
    ),
    Row(
        "permute",
        torch.permute,
        [(T(2, 3, 4), (2, 0, -2)), (T(2, 3), (0, 1)), (T(), ()), (T(0, 2), (1, 0))],
        bad=[
            Bad((T(2, 3), (0,)), ShapeError, "do not order"),
            Bad((T(2, 3), (0, 0)), ShapeError, "appears twice"),
            out_of_range(T(2, 3), (0, 2)),
        ],
    ),
    Row(
        "expand",
        torch.Tensor.expand,
        [(T(3, 1), (2, -1, 4)), (T(2), (2,)), (T(), (2, 2)), (T(), ()), (T(1, 2), (0, 2))],
        bad=[
            Bad((T(2, 3), (2, 4)), ShapeError, r"shape \(2, 3\) does not broadcast to \(2, 4\)"),
            Bad((T(2, 3), (3,)), ShapeError, "does not broadcast"),
            Bad((T(3), (-1, 3)), ShapeError, NEGATIVE),
        ],
    ),
    Row(
        "slice",
        torch.ops.aten.slice,
        [
            (T(3, 7), 1, 1, 6, 2),
            (T(5, 2), 0, -3, 2**63 - 1, 1),
            (T(5), -1, -9, -1, 3),
            (T(5), 0, 1, 5, 100),
            (T(5), 0, 4, 2, 1),
            (T(5), 0, 7, 9, 2),
            (T(0, 2), 0, 0, 1, 1),
        ],
        bad=[
            Bad((T(), 0, 0, 1), IndexError, "0-d tensor"),
            Bad((T(3), 0, 0, 3, -1), ValueError, "step must be positive"),
            out_of_range(T(3), 1, 0, 1),
        ],
    ),
    Row(
        "transpose",
        torch.transpose,
        [(T(2, 3, 4), 0, -1), (T(2, 3), 1, 1), (T(), 0, -1), (T(0, 2), 0, 1)],
        bad=[out_of_range(T(2, 3), 0, 2)],
    ),
    Row(
        "unsqueeze",
        torch.unsqueeze,
        [(T(2, 3), 1), (T(2, 3), -1), (T(), 0), (T(0), -2)],
        bad=[out_of_range(T(2), 2)],
    ),
    Row(
        "select",
        torch.select,
        [(T(2, 3, 4), 1, 2), (T(2, 3), -1, -1), (T(3), 0, -3), (T(0, 2), 1, 0)],
        bad=[
            out_of_range(T(2, 3), 1, 3),
            out_of_range(T(3), 0, -5),
            out_of_range(T(0), 0, 0),
            Bad((T(), 0, 0), IndexError, "0-d"),
        ],
    ),
    Row(
        "cat",
        torch.cat,
        [
            ([T(2, 3), T(2, 1), T(2, 4)], -1),
            ([T(0, 2), T(3, 2)], 0),
            ([T(3)], 0),
            ([T(0), T(0)], 0),
        ],
        [([T(2, dtype=torch.float32), T(3), T(1, dtype=torch.int64)], 0)],
        [
            Bad(([T(2, 3), T(3, 3)], 1), ShapeError, "must agree outside dim 1"),
            Bad(([T(2), T(2, 1)], 0), ShapeError, "must agree"),
            Bad(([T(), T()], 0), ShapeError, "0-d"),
            out_of_range([T(2)], 1),
        ],
    ),
    Row(
        "slice_scatter",
        slice_scatter,
        [
            (T(3, 7), T(3, 3), 1, 1, 2),
            (T(4, 2), T(4, 2), -2, 0, 1),
            (T(4), T(0), 0, 4, 1),
            (T(0, 3), T(0, 1), 1, 2, 5),
        ],
        bad=[
            Bad((T(4), T(3), 0, 0, 2), ShapeError, "does not fit"),
            Bad((T(4), T(2, dtype=torch.float32), 0, 0), DTypeError, "src is proa.float32"),
        ],
    ),
    Row(
        "gather",
        lambda input, dim, index: input.gather(dim, index.long()),
        [
            (T(3, 4), 1, index(3, 9, below=4)),
            (T(3, 4, 2), -3, index(5, 2, 2, below=3, dtype=torch.int32)),
            (T(), 0, index(below=1)),
            (T(2, 3), 1, index(2, 0, below=3)),
        ],
        bad=[
            out_of_range(T(3), 0, Given([0, 3], torch.int64)),
            out_of_range(T(3), 0, Given([-1], torch.int64)),
            Bad((T(3), 0, T(2)), DTypeError, "index must be int64 or int32"),
            Bad((T(3, 2), 0, index(2, below=3)), ShapeError, "equally many dimensions"),
            Bad((T(3, 2), 0, index(2, 3, below=3)), ShapeError, "is larger than input"),
        ],
    ),
    Row(
        "scatter_add",
        scatter_add,
        [
            (T(3, 4), 1, index(3, 6, below=4), T(3, 6)),
            (T(3, 4), 0, index(2, 3, below=3, dtype=torch.int32), T(4, 5)),
            (T(), 0, index(below=1), T()),
            (T(2, 3), -1, index(2, 0, below=3), T(2, 0)),
        ],
        bad=[
            out_of_range(T(3), 0, Given([3], torch.int64), T(1)),
            Bad((T(3), 0, index(3, below=3), T(2)), ShapeError, "is larger than src"),
        ],
    ),
]
