import pytest
import torch
from torch.nn import functional as TF

from proa import _C_ops as ops
from proa.nn import functional as F
from tests.opencl.kernels import FLOATS, INF, draw, draw_tied, on_devices
from tests.ops.modes import run

# A shape, and the kernel's size, stride, padding, dilation and `ceil_mode`.
WINDOWS = [
    ((2, 3, 8, 6), ((2, 2), (2, 2), (0, 0, 0, 0), (1, 1), False)),
    ((2, 9, 11), ((3, 3), (2, 2), (1, 0, 1, 2), (1, 1), True)),
    ((3, 23), ((4,), (1,), (7, 5), (3,), False)),
    ((17,), ((2,), (5,), (1, 1), (1,), True)),
    ((2, 5, 6, 7), ((2, 3, 2), (1, 2, 3), (1, 1, 0, 0, 2, 1), (2, 1, 2), True)),
    ((2, 3, 3), ((5, 4), (3, 3), (1, 0, 1, 1), (1, 1), False)),
]


@on_devices(*FLOATS, torch.uint8, torch.int64)
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_max_pooling_chooses_as_cpu_does(device, shape, window, dtype):
    x = draw_tied(*shape, dtype=dtype)
    pooled, _ = device.check_equals_cpu(
        lambda x: [ops.max_pool(x, *window), ops.max_pool_indices(x, *window)], x
    )
    if dtype.is_floating_point:
        grad = draw(*pooled.shape, dtype=dtype)
        device.check_equals_cpu(lambda grad, x: [ops.max_pool_grad(grad, x, *window)], grad, x)


@on_devices(*FLOATS)
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_average_pooling_divides_as_cpu_does(device, shape, window, dtype):
    def with_adjoints(x):
        plane = shape[-len(window[0]) :]
        divisions = [(*window, True, 0), (*window, False, 0), (*window, True, -3)]
        pooled = [ops.avg_pool(x, *each) for each in divisions]
        return pooled + [
            ops.avg_pool_grad(y, plane, *each) for y, each in zip(pooled, divisions, strict=True)
        ]

    device.check_close(
        with_adjoints, lambda x: run("eager", with_adjoints, x), draw(*shape, dtype=dtype)
    )


@on_devices()
@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("max_pool2d", (2, 3, 9, 7), (3, 2, 1)),
        ("avg_pool2d", (2, 3, 9, 7), (3, 2, 1, True, False)),
        ("adaptive_avg_pool2d", (2, 3, 9, 4), ((4, 7),)),
        ("adaptive_avg_pool2d", (2, 3, 19, 17), (1,)),
        ("adaptive_avg_pool3d", (1, 2, 5, 4, 3), ((2, 1, 3),)),
        ("adaptive_max_pool1d", (2, 3, 10), (7,)),
        ("max_pool2d", (0, 3, 4, 4), (2,)),
    ],
)
def test_against_pytorch(device, name, shape, arguments):
    device.check_with_gradients(
        lambda x: getattr(F, name)(x, *arguments),
        lambda x: getattr(TF, name)(x, *arguments),
        draw(*shape),
    )


@on_devices()
def test_the_gradient_of_no_windows_is_zero(device):
    device.check_equals_cpu(lambda grad: [ops.adaptive_avg_pool_grad(grad, (3, 4))], draw(2, 0, 2))


@on_devices(simulated=False)
def test_rows_that_several_work_items_share(device):
    device.check_with_gradients(
        lambda x: F.max_pool1d(x, 3, 1), lambda x: TF.max_pool1d(x, 3, 1), draw(1, 2, 4101)
    )


@pytest.mark.slow
@on_devices()
@pytest.mark.parametrize("windows", [1, 2])
def test_an_infinite_element_of_a_large_window(device, windows):
    x = draw(2, 1, 2 * 301)
    x[0, 0, 0] = INF
    device.check_close(
        lambda x: [ops.adaptive_avg_pool(x, (windows,))],
        lambda x: [TF.adaptive_avg_pool1d(x, windows)],
        x,
    )
