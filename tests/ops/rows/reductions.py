import torch

from proa import DTypeError, ShapeError
from tests.ops.table import INF, NAN, NON_FLOATS, Bad, Given, Row, T

ALONG = [
    (T(3, 4, 5), (1,), False),
    (T(3, 4, 5), (-1, 0), True),
    (T(2, 19), (1,), False),
    (T(2, 3), (), False),
    (T(2, 1), (1,), True),
    (T(), (), False),
    (T(), (-1,), True),
    (T(0, 3), (1,), False),
]
OVER_NOTHING = [(T(2, 0), (1,), False), (T(0, 3), (0,), True)]
ALONG_ONE = [(x, dims[0], keep) for x, dims, keep in ALONG if dims]

TIES = Given([[1.0, 3.0, 3.0], [2.0, 2.0, 2.0], [-INF, 1.0, 0.0], [0.0, 0.0, INF], [1.0, NAN, NAN]])
ZEROS = Given([[0.0, 4.0, 5.0], [0.0, 0.0, 5.0], [0.0, 0.0, 0.0], [2.0, 3.0, 0.0]])

OUT_OF_RANGE = "dim 2 is out of range for a tensor of 2 dimensions"
BAD_DIMS = [
    Bad((T(2, 3), (2,)), IndexError, OUT_OF_RANGE),
    Bad((T(2, 3), (1, -1)), ShapeError, "dim 1 appears twice"),
]
NO_EXTREME = r"dim 1 of shape \(2, 0\) is empty"
NOT_FLOAT = Bad((T(2, dtype=torch.int64), (0,)), DTypeError, "must be floating point")


def all_if_none(function):
    return lambda x, dims, keepdim: function(x, dims or tuple(range(x.ndim)) or (0,), keepdim)


def prod(x, dims, keepdim):
    """Factor by factor, which is exact at zeros to any order."""
    dtype = x.dtype if x.is_floating_point() else torch.int64
    shape = x.sum(dims, keepdim).shape
    x = x.double() if x.is_floating_point() else x
    for d in dims if x.ndim else ():
        total = torch.ones_like(x.sum(d, True))
        for factor in x.split(1, d) if x.shape[d] else ():
            total = total * factor
        x = total
    return x.reshape(shape).to(dtype)


def linear_scan(factor, term, dim, reverse):
    if reverse:
        return linear_scan(factor.flip(dim), term.flip(dim), dim, False).flip(dim)
    if not term.shape[dim]:
        return term.clone()
    out = [term.select(dim, 0)]
    for i in range(factor.shape[dim]):
        out.append(factor.select(dim, i) * out[-1] + term.select(dim, i + 1))
    return torch.stack(out, dim)


def peak(x, dims, keepdim):
    return x.detach().amax(dims, keepdim) if x.numel() else x.detach().sum(dims, keepdim) - INF


def extreme_along(x, dim, keepdim, largest):
    return tuple((torch.max if largest else torch.min)(x, dim, keepdim))


def extreme(op):
    bad = [*BAD_DIMS, Bad((T(2, 0), (1,)), IndexError, NO_EXTREME)]
    return Row(op, getattr(torch, op), ALONG, [(TIES, (1,), False), (ZEROS, (), False)], bad)


def position(op):
    bad = [Bad((T(2, 3), 2), IndexError, OUT_OF_RANGE), Bad((T(2, 0), 1), IndexError, NO_EXTREME)]
    return Row(op, getattr(torch, op), ALONG_ONE, [(TIES, 1, False), (ZEROS, 0, True)], bad)


ROWS = [
    Row("sum", torch.sum, ALONG + OVER_NOTHING, [(TIES, (1,), False)], BAD_DIMS),
    Row(
        "prod",
        all_if_none(prod),
        ALONG + OVER_NOTHING,
        [(ZEROS, (1,), False), (ZEROS, (0,), True), (Given([[0.0, 2.0], [3.0, 0.0]]), (), False)],
        BAD_DIMS,
    ),
    Row("mean", torch.mean, ALONG, [(TIES, (1,), False), *OVER_NOTHING], [*BAD_DIMS, NOT_FLOAT]),
    Row(
        "logsumexp",
        all_if_none(torch.logsumexp),
        ALONG,
        [(TIES, (1,), False), (Given([[-INF, -INF], [50.0, 50.0]]), (1,), False), *OVER_NOTHING],
        [*BAD_DIMS, NOT_FLOAT],
        refuses=NON_FLOATS,
    ),
    Row(
        "peak",
        peak,
        ALONG + OVER_NOTHING,
        [(TIES, (1,), False)],
        refuses=NON_FLOATS,
        differences=False,
    ),
    extreme("amax"),
    extreme("amin"),
    position("argmax"),
    position("argmin"),
    Row(
        "extreme_along",
        extreme_along,
        [(*sample, i % 2 == 0) for i, sample in enumerate(ALONG_ONE)],
        [(TIES, 1, False, True), (TIES, 1, True, False)],
        [Bad((T(2, 0), 1, False, True), IndexError, NO_EXTREME)],
    ),
    Row(
        "linear_scan",
        linear_scan,
        [
            (T(3, 3), T(3, 4), 1, False),
            (T(3, 2), T(4, 2), -2, True),
            (T(0), T(1), 0, False),
            (T(0, 2), T(0, 2), 0, True),
        ],
        bad=[Bad((T(3), T(3), 0), ShapeError, r"factor has shape \(3,\), but term")],
        refuses=NON_FLOATS[:-1],
    ),
    Row(
        "sum_to_shape",
        torch.Tensor.sum_to_size,
        [(T(2, 3, 4), (3, 1)), (T(2, 3), ()), (T(2, 3), (2, 3)), (T(), ()), (T(0, 3), (1, 3))],
        bad=[Bad((T(2, 3), (2,)), ShapeError, r"shape \(2,\) does not broadcast to \(2, 3\)")],
        refuses=NON_FLOATS,
    ),
]
