"""Products and normalisations."""

import torch
import torch.nn.functional as F

from proa import DTypeError, ShapeError
from tests.ops.table import INF, NON_FLOATS, Bad, Given, Row, T, unit

F32 = torch.float32


def softmax(op, backward):
    shapes = [((3, 19), -1, 1.0), ((3, 4, 2), 1, 0.7), ((4, 3), 0, -2.0), ((2, 1), 1, 1.0)]
    shapes += [((), 0, 1.0), ((2, 0), 1, 1.0), ((0, 3), 1, 1.0)]
    masked = Given([[-INF, 1.0, 2.0], [-INF, -INF, 0.0], [1e8, 1e8, 0.0], [-INF] * 3, [INF, 0, 0]])
    forward = Row(
        op,
        lambda x, dim, beta: getattr(torch, op)(x if beta == 1 else x * beta, dim),
        [(T(*shape), *rest) for shape, *rest in shapes],
        [(masked, 1, 1.0)],
        [
            Bad((T(2, 3), 2), IndexError, "dim 2 is out of range"),
            Bad((T(2, dtype=torch.int64), 0), DTypeError, "input must be floating point"),
        ],
    )
    fused = Row(
        f"{op}_grad",
        lambda grad, dim, beta, out: backward(grad, out, dim, grad.dtype) * beta,
        [(T(*shape), *rest, T(*shape, domain=unit)) for shape, *rest in shapes],
        bad=[Bad((T(2, 3), 1, 1.0, T(2, 4)), ShapeError, "must have the shape and dtype of out")],
    )
    return forward, fused


ROWS = [
    Row(
        "matmul",
        torch.matmul,
        [
            (T(5, 7), T(7, 3)),
            (T(2, 1, 3, 4), T(3, 4, 2)),
            (T(2, 3, 4), T(4, 2)),
            (T(3, 4), T(2, 4, 1)),
            (T(4), T(4)),
            (T(4), T(2, 4, 3)),
            (T(4), T(4, 3)),
            (T(2, 3, 4), T(4)),
            (T(2, 0), T(0, 3)),
            (T(0, 2, 3), T(3, 2)),
        ],
        bad=[
            Bad(
                (T(2, 3), T(4, 2)), ShapeError, r"shapes \(2, 3\) and \(4, 2\) cannot be multiplied"
            ),
            Bad((T(2, 2, 3), T(3, 3, 2)), ShapeError, "do not broadcast"),
            Bad((T(), T(2)), ShapeError, "must each have a dimension"),
            Bad((T(2), T(2, dtype=F32)), DTypeError, "other is proa.float32"),
        ],
    ),
    Row(
        "linear",
        F.linear,
        [
            (T(5, 7), T(3, 7), T(3)),
            (T(2, 3, 4), T(1, 4), None),
            (T(4), T(2, 4), T(2)),
            (T(0, 4), T(2, 4), T(2)),
            (T(2, 0), T(3, 0), T(3)),
        ],
        bad=[
            Bad((T(2, 3), T(4, 2)), ShapeError, r"has 3 features, but weight \(4, 2\) expects 2"),
            Bad((T(2, 3), T(4, 3), T(3)), ShapeError, r"bias has shape \(3,\)"),
        ],
        refuses=NON_FLOATS,
    ),
    *softmax("softmax", torch.ops.aten._softmax_backward_data),
    *softmax("log_softmax", torch.ops.aten._log_softmax_backward_data),
]
