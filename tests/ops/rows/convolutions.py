"""Convolutions and their adjoints."""

import torch
import torch.nn.functional as F

from proa import DTypeError, ShapeError
from tests.ops.table import NON_FLOATS, Bad, Row, T

F32 = torch.float32


def in_layout(tensor, layout, back=False):
    return tensor if layout[1] == "C" else tensor.movedim(*((1, -1) if back else (-1, 1)))


def padded(image, padding, sign=1):
    rank = len(padding) // 2
    return F.pad(image, [sign * padding[i + far] for i in range(rank)[::-1] for far in (0, rank)])


def conv(input, weight, bias, stride, padding, dilation, groups, layout):
    image = padded(in_layout(input, layout), padding)
    function = getattr(F, f"conv{len(stride)}d")
    return in_layout(function(image, weight, bias, stride, 0, dilation, groups), layout, True)


def conv_transpose(input, weight, bias, stride, padding, dilation, groups, layout):
    function = getattr(F, f"conv_transpose{len(stride)}d")
    whole = function(in_layout(input, layout), weight, None, stride, 0, 0, groups, dilation)
    image = padded(whole, padding, -1)
    if bias is not None:
        image = image + bias.reshape(-1, *[1] * len(stride))
    return in_layout(image, layout, True)


def conv_weight_grad(input, grad, kernel, stride, padding, dilation, groups, layout):
    image, grad = padded(in_layout(input, layout), padding), in_layout(grad, layout)
    shape = (grad.shape[1], image.shape[1] // groups, *kernel)
    function = getattr(torch.nn.grad, f"conv{len(stride)}d_weight")
    return function(image, shape, grad, stride, 0, dilation, groups)


def window(stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1, layout="NCHW"):
    return stride, padding, dilation, groups, layout


IMAGE, KERNELS = T(1, 2, 4, 4), T(2, 2, 3, 3)
BAD_WINDOWS = [
    Bad((T(2, 4, 4), KERNELS), ShapeError, "input must have 4 dimensions"),
    Bad(
        (T(1, 3, 4, 4), KERNELS),
        ShapeError,
        r"input has 3 channels, but weight \(2, 2, 3, 3\) expects 2",
    ),
    Bad((IMAGE, KERNELS, T(3)), ShapeError, r"bias has shape \(3,\)"),
    Bad((IMAGE, KERNELS.typed(F32)), DTypeError, "weight is proa.float32"),
    Bad((IMAGE, KERNELS, None, *window(stride=(0, 1))), ValueError, "stride must be 2 positive"),
    Bad((IMAGE, KERNELS, None, *window(padding=(1, 1))), ValueError, "padding must be"),
    Bad((IMAGE, KERNELS, None, *window(groups=3)), ShapeError, "cannot be split into 3 groups"),
    Bad((IMAGE, KERNELS, None, *window(layout="HWCN")), ValueError, "layout must be NCHW or NHWC"),
]
PLANAR = (2, 1, 1), (1, 0, 1, 0, 1, 1), (1, 2, 1), 1, "NCDHW"
INTERLEAVED = (1, 2, 1), (0, -1, 1, 1, 0, 0), (1, 1, 1), 2, "NDHWC"
BAD_VOLUMES = [
    Bad((IMAGE, KERNELS), ShapeError, "weight must have 5 dimensions"),
    Bad((T(1, 2, 3, 3, 3), T(2, 2, 1, 1, 1), None, *window()), ValueError, "NCDHW or NDHWC"),
]

ROWS = [
    Row(
        "conv2d",
        conv,
        [
            (T(2, 2, 5, 6), T(3, 2, 3, 2), T(3), *window(padding=(1, 1, 1, 1))),
            (T(1, 4, 8, 7), T(6, 2, 2, 3), None, *window((3, 2), (2, 0, 1, 3), (2, 1), 2)),
            (
                T(2, 6, 5, 3),
                T(3, 1, 2, 2),
                T(3),
                *window((2, 1), (-1, 1, 0, -1), (1, 2), 3, "NHWC"),
            ),
            (T(2, 3, 2, 2), T(2, 3, 1, 1), None, *window()),
            (T(0, 2, 3, 3), T(1, 2, 2, 2), T(1), *window()),
        ],
        bad=[*BAD_WINDOWS, Bad((T(1, 2, 2, 4), KERNELS), ShapeError, "does not fit an image")],
        refuses=NON_FLOATS,
    ),
    Row(
        "conv_transpose2d",
        conv_transpose,
        [
            (T(2, 2, 3, 4), T(2, 3, 3, 2), T(3), *window((2, 2), (1, 1, 0, 0))),
            (T(1, 4, 3, 2), T(4, 3, 2, 3), None, *window((3, 2), (2, 0, -2, 1), (2, 1), 2)),
            (
                T(2, 3, 2, 3),
                T(3, 1, 2, 2),
                T(3),
                *window((1, 2), (-1, 1, 0, -3), (1, 2), 3, "NHWC"),
            ),
            (T(2, 3, 1, 1), T(3, 2, 1, 1), None, *window()),
            (T(0, 2, 3, 3), T(2, 1, 2, 2), T(1), *window()),
        ],
        bad=[
            *BAD_WINDOWS,
            Bad((IMAGE, KERNELS, None, *window(padding=(4, 0, 3, 0))), ShapeError, "crops more"),
        ],
        refuses=NON_FLOATS,
    ),
    Row(
        "conv2d_weight_grad",
        conv_weight_grad,
        [
            (T(2, 2, 5, 6), T(2, 3, 5, 7), (3, 2), *window(padding=(1, 1, 1, 1))),
            (T(1, 4, 8, 7), T(1, 6, 3, 4), (2, 3), *window((3, 2), (2, 0, 1, 3), (2, 1), 2)),
            (
                T(2, 6, 5, 3),
                T(2, 2, 3, 3),
                (2, 2),
                *window((2, 1), (-1, 1, 0, -1), (1, 2), 3, "NHWC"),
            ),
            (T(0, 2, 3, 3), T(0, 1, 2, 2), (2, 2), *window()),
        ],
        bad=[Bad((IMAGE, T(1, 2, 3, 3), (3, 3)), ShapeError, "grad_output has shape")],
        refuses=NON_FLOATS,
    ),
    Row(
        "conv3d",
        conv,
        [
            (T(2, 2, 3, 4, 2), T(3, 2, 2, 2, 3), T(3), *PLANAR),
            (T(1, 2, 5, 2, 4), T(2, 2, 2, 2, 2), None, *INTERLEAVED),
        ],
        bad=BAD_VOLUMES,
        refuses=NON_FLOATS,
    ),
    Row(
        "conv_transpose3d",
        conv_transpose,
        [
            (T(2, 3, 2, 3, 2), T(3, 2, 2, 2, 3), T(2), *PLANAR),
            (T(1, 2, 2, 2, 2), T(2, 2, 2, 2, 2), None, *INTERLEAVED),
        ],
        bad=BAD_VOLUMES,
        refuses=NON_FLOATS,
    ),
    Row(
        "conv3d_weight_grad",
        conv_weight_grad,
        [
            (T(2, 2, 3, 4, 2), T(2, 3, 2, 3, 2), (2, 2, 3), *PLANAR),
            (T(1, 2, 5, 2, 4), T(1, 2, 2, 2, 2), (2, 2, 2), *INTERLEAVED),
        ],
        bad=[Bad((T(1, 2, 3, 3, 3), IMAGE, (1, 1, 1)), ShapeError, "must have 5 dimensions")],
        refuses=NON_FLOATS,
    ),
]
