"""Softmaxes and norms."""

import pytest
import torch
from torch.nn import functional as TF

import proa
from proa import _C_ops as ops
from proa import runtime
from proa.backends.opencl import ClLogSoftmaxWorkload
from proa.nn import functional as F
from tests.opencl.devices import backend_like
from tests.opencl.kernels import FLOATS, INF, NAN, Device, draw, indices, on_devices


@on_devices(*FLOATS)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("shape", "dim", "beta"),
    [
        ((3, 301), -1, 1.0),
        ((5, 3), 1, -2.5),
        ((2, 5, 11), 1, 0.5),
        ((2, 5, 13), 0, 0.0),
        ((), 0, 1.0),
    ],
)
def test_softmaxes(device, name, shape, dim, beta, dtype):
    x = draw(*shape, dtype=dtype)
    forward, backward = getattr(torch, name), getattr(torch, f"_{name}_backward_data")
    slopes = getattr(ops, f"{name}_grad")
    device.check_close(
        lambda x, g, out: [getattr(ops, name)(x, dim, beta), slopes(g, dim, beta, out)],
        lambda x, g, out: [forward(x * beta, dim), backward(g, out, dim, g.dtype) * beta],
        *(x, x.cos(), forward(x * beta, dim)),
    )


@pytest.mark.slow
@pytest.mark.oclgrind
@pytest.mark.parametrize(("kind", "shape"), [("gpu", (2, 2051)), ("mobile", (1, 517, 5))])
def test_every_size_of_team(kind, shape, every_candidate):
    for _ in every_candidate():
        Device(kind).check_close(
            lambda x: [ops.log_softmax(x, 1)], lambda x: [x.log_softmax(1)], draw(*shape)
        )


@pytest.mark.slow
def test_a_device_without_int64_takes_the_parts():
    Device("embedded").check_close(
        lambda x: [ops.softmax(x, 1)], lambda x: [x.softmax(1)], draw(3, 5)
    )


@on_devices()
@pytest.mark.parametrize("width", [3, 301])
def test_softmaxes_of_extreme_rows(device, width):
    x = draw(6, width)
    x[0], x[1], x[2, 1], x[3, 1], x[4, -1], x[5, 0] = 1e8, -INF, -INF, INF, NAN, 3e38
    for name in ("softmax", "log_softmax"):
        (found,) = device.run(lambda x, name=name: [getattr(ops, name)(x, 1)], x)
        torch.testing.assert_close(found, getattr(torch, name)(x, 1), equal_nan=True)


@on_devices()
def test_a_log_probability_close_to_zero_keeps_its_digits(device):
    (found,) = device.run(lambda x: [ops.log_softmax(x, 0)], torch.tensor([20.0, 0.0]))
    assert found[0].item() == pytest.approx(-2.0611536e-9, rel=1e-6, abs=0)


@on_devices(simulated=False)
def test_the_error_does_not_grow_with_a_line(device):
    x = torch.full((3_000_001,), -0.1)
    x[0] = 0
    (found,) = device.run(lambda x: [ops.softmax(x, 0)], x)
    torch.testing.assert_close(found.double(), x.double().softmax(0), rtol=1e-6, atol=0)


@pytest.mark.slow
@on_devices()
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_lines(device, shape):
    device.check_with_gradients(
        lambda x: ops.log_softmax(x, 1), lambda x: x.log_softmax(1), draw(*shape)
    )
    device.check_with_gradients(
        lambda x, w, b: F.layer_norm(x, shape[1:], w, b),
        lambda x, w, b: x * w + b,
        *(draw(*shape), draw(shape[1]), draw(shape[1])),
    )


@on_devices()
def test_log_softmax_by_hand(device):
    backend, x = backend_like(device.kind), draw(2, 5, 11)
    input, output = (backend.create_handle(x.shape, proa.float32) for _ in range(2))
    parameters = runtime.LogSoftmaxDescriptor(dim=-2, beta=-0.5)
    workload = ClLogSoftmaxWorkload(
        runtime.LogSoftmaxQueueDescriptor([input], [output], parameters)
    )
    for scale in (1, 3):
        input.upload((x * scale).numpy())
        workload.execute()
        torch.testing.assert_close(
            torch.from_dlpack(output.download()), (x * scale * -0.5).log_softmax(1)
        )


@on_devices(*FLOATS)
@pytest.mark.parametrize("classes", [3, 301])
def test_cross_entropy(device, classes, dtype):
    device.check_with_gradients(
        lambda x, index: ops.log_softmax_at(x, index),
        lambda x, index: x.log_softmax(1).gather(1, index),
        draw(7, classes, dtype=dtype),
        indices(classes, 7, 1),
    )


@on_devices()
@pytest.mark.parametrize(("classes", "label"), [(3, 3), (3, -1), (301, 1 << 40)])
def test_a_bad_label(device, classes, label):
    x, index = draw(1, classes), torch.tensor([[label]])
    device.check_fails_as_cpu(lambda x, index: [ops.log_softmax_at(x, index)], x, index)
    device.check_fails_as_cpu(
        lambda g, x, index: [ops.log_softmax_at_grad(g, x, index)], draw(1, 1), x, index
    )


@on_devices(*FLOATS)
@pytest.mark.parametrize(("shape", "rank"), [((3, 301), 1), ((37, 2, 3), 2)])
def test_norms(device, shape, rank, dtype):
    sides = shape[-rank:]
    x, weight, bias = (
        draw(*shape, dtype=dtype),
        draw(*sides, dtype=dtype),
        draw(*sides, dtype=dtype) + 1,
    )
    for given in ([x, weight, bias], [x]):
        device.check_with_gradients(
            lambda x, *rest: F.layer_norm(x, sides, *rest),
            lambda x, *rest: TF.layer_norm(x, sides, *rest),
            *given,
        )
    device.check_with_gradients(
        lambda x, weight: F.rms_norm(x, sides, weight, 1e-3),
        lambda x, weight: TF.rms_norm(x, sides, weight, 1e-3),
        *(x, weight),
    )


@on_devices()
def test_only_the_affine_gradients_of_a_norm(device):
    x = draw(37, 6)
    device.check_close(
        lambda g, x, w: ops.layer_norm_grad(g, x, (6,), w, w, 1e-5, False, True, True)[1:],
        lambda g, x, w: [(g * TF.layer_norm(x, (6,))).sum(0), g.sum(0)],
        *(x.cos(), x, draw(6)),
    )


@on_devices()
@pytest.mark.parametrize("width", [4, 301])
def test_layer_norm_far_from_zero(device, width):
    x = 40000 + torch.stack([torch.arange(width) % 4, draw(width)])
    device.check_with_gradients(
        lambda x: F.layer_norm(x, (width,)), lambda x: TF.layer_norm(x, (width,)), x
    )
