"""Products, convolutions and normalisations."""

import torch
import torch.nn.functional as F

from proa import DTypeError, ShapeError
from tests.ops.table import INF, NON_FLOATS, Bad, Given, Row, T, slope_of, unit

F32 = torch.float32


def in_layout(tensor, layout, back=False):
    order = (0, 2, 3, 1) if back else (0, 3, 1, 2)
    return tensor if layout == "NCHW" else tensor.permute(order)


def padded(image, padding, sign=1):
    top, left, bottom, right = (sign * side for side in padding)
    return F.pad(image, (left, right, top, bottom))


def conv2d(input, weight, bias, stride, padding, dilation, groups, layout):
    image = padded(in_layout(input, layout), padding)
    return in_layout(F.conv2d(image, weight, bias, stride, 0, dilation, groups), layout, True)


def conv_transpose2d(input, weight, bias, stride, padding, dilation, groups, layout):
    whole = F.conv_transpose2d(
        in_layout(input, layout), weight, None, stride, 0, 0, groups, dilation
    )
    image = padded(whole, padding, -1)
    return in_layout(image if bias is None else image + bias[:, None, None], layout, True)


def conv2d_weight_grad(input, grad, kernel, stride, padding, dilation, groups, layout):
    image, grad = padded(in_layout(input, layout), padding), in_layout(grad, layout)
    shape = (grad.shape[1], image.shape[1] // groups, *kernel)
    return torch.nn.grad.conv2d_weight(image, shape, grad, stride, 0, dilation, groups)


def window(stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1, layout="NCHW"):
    return stride, padding, dilation, groups, layout


def layer_norm(input, shape, weight, bias, eps):
    """Spelled out, since the third derivative of PyTorch's own is wrong."""
    dims = tuple(range(-len(shape), 0))
    wide = input.double() if input.is_floating_point() else input
    deviations = wide - wide.mean(dims, True)
    result = deviations / ((deviations * deviations).mean(dims, True) + eps).sqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(input.dtype)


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


NORMS = [
    (T(3, 19), (19,), T(19), T(19), 1e-5),
    (T(2, 3, 4), (3, 4), T(3, 4), None, 0.1),
    (T(5), (5,), None, T(5), 1e-5),
    (T(2, 1), (1,), None, None, 0.1),
    (T(0, 4), (4,), T(4), T(4), 1e-5),
]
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
    Bad((IMAGE, KERNELS, None, *window(stride=(0, 1))), ValueError, "stride must be two positive"),
    Bad((IMAGE, KERNELS, None, *window(padding=(1, 1))), ValueError, "padding must be"),
    Bad((IMAGE, KERNELS, None, *window(groups=3)), ShapeError, "cannot be split into 3 groups"),
    Bad((IMAGE, KERNELS, None, *window(layout="HWCN")), ValueError, "layout must be NCHW or NHWC"),
]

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
    Row(
        "conv2d",
        conv2d,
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
        conv_transpose2d,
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
        conv2d_weight_grad,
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
    *softmax("softmax", torch.ops.aten._softmax_backward_data),
    *softmax("log_softmax", torch.ops.aten._log_softmax_backward_data),
    Row(
        "layer_norm",
        layer_norm,
        NORMS,
        [(Given([[2.0, 2.0, 2.0], [0.0, 0.0, 0.0]]), (3,), T(3), T(3), 0.1)],
        [
            Bad((T(2, 3), (2,)), ShapeError, r"does not end in normalized_shape \(2,\)"),
            Bad((T(2, 3), (3,), T(2)), ShapeError, r"weight has shape \(2,\)"),
        ],
    ),
    Row(
        "layer_norm_grad",
        slope_of(lambda x, shape, weight, eps: layer_norm(x, shape, weight, None, eps)),
        [(x, x, shape, weight, eps) for x, shape, weight, _, eps in NORMS],
        bad=[Bad((T(2, 3), T(3, 3), (3,), None, 0.1), ShapeError, "must have the shape")],
    ),
]
