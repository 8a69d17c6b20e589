"""The norms. Their references are spelled out, since PyTorch's own third derivatives are wrong."""

from dataclasses import replace

import torch

from proa import DTypeError, ShapeError
from tests.ops.table import INF, Bad, Given, Row, T, index, joint_slopes, slopes_samples


def in_double(norm):
    def reference(input, *rest):
        if not input.is_floating_point():
            raise TypeError("not a float")
        return norm(input.double(), *rest).to(input.dtype)

    return reference


def standardized(input, dims, eps, centered=True):
    deviations = input - input.mean(dims, True) if centered else input
    return deviations / ((deviations * deviations).mean(dims, True) + eps).sqrt()


def affine(input, weight, bias, trailing=0):
    """`trailing` dimensions of the input follow those of the weight."""
    place = (..., *[None] * trailing)
    result = input if weight is None else input * weight.double()[place]
    return result if bias is None else result + bias.double()[place]


@in_double
def layer_norm(input, shape, weight, bias, eps):
    return affine(standardized(input, tuple(range(-len(shape), 0)), eps), weight, bias)


@in_double
def rms_norm(input, shape, weight, eps):
    return affine(standardized(input, tuple(range(-len(shape), 0)), eps, False), weight, None)


@in_double
def group_norm(input, groups, weight, bias, eps):
    grouped = input.unflatten(1, (groups, -1 if input.numel() else input.shape[1] // groups))
    normal = standardized(grouped.flatten(2), 2, eps).reshape(input.shape)
    return affine(normal, weight, bias, input.ndim - 2)


@in_double
def batch_output(input, weight, bias, eps):
    normal = standardized(input, (0, *range(2, input.ndim)), eps)
    return affine(normal, weight, bias, input.ndim - 2)


def batch_norm(input, *rest):
    channels = input.detach().double().transpose(0, 1).flatten(1)
    statistics = (channels.mean(1), channels.var(1)) if input.numel() else [channels.sum(1)] * 2
    dtype = torch.promote_types(input.dtype, torch.float32)
    return batch_output(input, *rest), *[x.to(dtype) for x in statistics]


def log_softmax_at(input, places):
    return input.log_softmax(-1).gather(-1, places)


def slope_at(grad, input, places):
    return torch.func.vjp(lambda x: log_softmax_at(x, places), input)[1](grad)[0]


def far(x):
    """Too far from zero for one pass to find the variance."""
    return x + 5


LINES = [
    (T(3, 19), (19,), T(19), T(19), 1e-5),
    (T(2, 3, 4, domain=far), (3, 4), T(3, 4), None, 0.1),
    (T(5), (5,), None, T(5), 1e-5),
    (T(2, 1), (1,), None, None, 0.1),
    (T(0, 4), (4,), T(4), T(4), 1e-5),
]
RMS_LINES = [(x, shape, weight, eps) for x, shape, weight, _, eps in LINES]
BATCHES = [
    (T(3, 2, 5, 7), T(2), T(2), 1e-5),
    (T(5, 11, domain=far), None, T(11), 0.1),
    (T(2, 3, 3), T(3), None, 0.1),
    (T(0, 2, 3), T(2), T(2), 0.1),
]
GROUPS = [
    (T(2, 4, 3, 3), 2, T(4), T(4), 1e-5),
    (T(3, 6, domain=far), 2, None, T(6), 0.1),
    (T(1, 2, 5), 2, T(2), None, 0.1),
    (T(0, 2, 3), 1, T(2), T(2), 0.1),
]
PICKS = [
    (T(3, 43), index(3, 1, below=43)),
    (T(2), index(1, below=2)),
    (T(0, 2), index(0, 1, below=2)),
]
FLAT = Given([[2.0, 2.0, 0.0], [2.0, 2.0, 0.0]])
LEVEL = Given([[2.0, 2.0, 2.0], [0.0, 0.0, 0.0]])
BAD_LINES = [
    Bad((T(2, 3), (2,), None), ShapeError, r"does not end in normalized_shape \(2,\)"),
    Bad((T(2, 3), (3,), T(2)), ShapeError, r"weight has shape \(2,\)"),
]


def with_fused_gradient(row, covered, output=None):
    grad = [(sample[0], *sample) for sample in row.samples]
    return row, Row(
        f"{row.op}_grad",
        joint_slopes(output or row.reference, covered),
        slopes_samples(grad, [1 + position for position in covered]),
        bad=[Bad((T(1, 1), *grad[0][1:], *[True] * len(covered)), ShapeError, "has shape")],
    )


ROWS = [
    *with_fused_gradient(
        Row("layer_norm", layer_norm, LINES, [(LEVEL, (3,), T(3), T(3), 0.1)], BAD_LINES),
        (0, 2, 3),
    ),
    *with_fused_gradient(
        Row(
            "rms_norm",
            rms_norm,
            RMS_LINES,
            [(LEVEL, (3,), T(3), 0.1)],
            [Bad((*bad.arguments, 0.1), bad.error, bad.cause) for bad in BAD_LINES],
        ),
        (0, 2),
    ),
    *with_fused_gradient(
        Row(
            "batch_norm",
            batch_norm,
            BATCHES,
            [(FLAT, T(3), T(3), 0.1)],
            [
                Bad((T(3),), ShapeError, "must have a batch and a channel dimension"),
                Bad((T(1, 3, 1),), ValueError, "more than 1 value per channel"),
                Bad((T(2, 3), T(2)), ShapeError, r"weight has shape \(2,\), but .* 3 channels"),
                Bad((T(2, 3), None, T(3, dtype=torch.float32)), DTypeError, "bias is proa.float32"),
            ],
        ),
        (0, 1, 2),
        batch_output,
    ),
    *with_fused_gradient(
        Row(
            "group_norm",
            group_norm,
            GROUPS,
            [(LEVEL, 1, T(3), T(3), 0.1)],
            [
                Bad((T(2, 3), 2), ShapeError, "cannot be split into 2 groups"),
                Bad((T(2, 3), 0), ValueError, "num_groups must be positive"),
            ],
        ),
        (0, 2, 3),
    ),
    Row(
        "log_softmax_at",
        log_softmax_at,
        PICKS,
        [(Given([[-INF, 1.0], [1e8, 1e8]]), Given([[1], [0]], torch.int64))],
        [
            Bad((T(2, 3), index(2, below=3)), ShapeError, "index has shape"),
            Bad((T(1, 3), Given([[3]], torch.int64)), IndexError, "index 3 is out of range"),
        ],
    ),
    Row(
        "log_softmax_at_grad",
        slope_at,
        [(T(*x.shape[:-1], 1), x, places) for x, places in PICKS],
    ),
    Row(
        "rescale",
        lambda x, offset, scale, shift: (x + offset) * scale + shift,
        [(T(2, 3, 19), T(3, 1), T(3, 1), T(3, 1)), (T(4, 3), T(3), T(3), 0)],
    ),
]
ROWS = [replace(row, costly=row.op not in ("layer_norm", "rescale")) for row in ROWS]
