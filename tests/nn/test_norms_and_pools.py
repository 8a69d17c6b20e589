"""The norm and pooling layers, against PyTorch's."""

import numpy as np
import pytest
import torch

import proa
from proa import nn, static
from proa.nn import functional as F
from tests.nn.test_layers import layer
from tests.pytorch_twins import MODES, assert_close, convert, normal, twins

IMAGES = normal(2, 4, 7, 6)
VOLUMES = normal(2, 2, 4, 5, 6)
LAYERS = [
    layer("BatchNorm1d", normal(5, 3), 3),
    layer("BatchNorm1d", IMAGES[0], 7, momentum=None, affine=False),
    layer("BatchNorm2d", IMAGES + 3, 4, 0.1, 0.3, bias=False),
    layer("BatchNorm3d", VOLUMES, 2, track_running_stats=False),
    layer("InstanceNorm1d", IMAGES[0, 0], 7),
    layer("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    layer("InstanceNorm3d", VOLUMES, 2, affine=True),
    layer("GroupNorm", IMAGES, 2, 4),
    layer("GroupNorm", normal(3, 6), 1, 6, affine=False),
    layer("RMSNorm", IMAGES, 6),
    layer("RMSNorm", IMAGES, [7, 6], 0.1, False),
    layer("LocalResponseNorm", IMAGES, 2, alpha=0.5),
    layer("LocalResponseNorm", IMAGES[0], 5, 0.5, 0.6, 2.0),
    layer("MaxPool1d", IMAGES[0], 3, 2, 1, ceil_mode=True),
    layer("MaxPool2d", IMAGES, 2),
    layer("MaxPool2d", IMAGES[0], (3, 2), (2, 1), (1, 0), (1, 2), return_indices=True),
    layer("MaxPool3d", VOLUMES, 3, 2, 1, ceil_mode=True, return_indices=True),
    layer("AvgPool1d", IMAGES[0], (3,), (2,), (1,), True, False),
    layer("AvgPool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    layer("AvgPool3d", VOLUMES, (1, 2, 3), divisor_override=7),
    layer("LPPool1d", IMAGES[0], 2, 4, ceil_mode=True),
    layer("LPPool2d", np.abs(IMAGES), 1.5, (3, 2), 2),
    layer("LPPool3d", VOLUMES, float("inf"), 2),
    layer("AdaptiveAvgPool1d", IMAGES[0], 4),
    layer("AdaptiveAvgPool2d", IMAGES, 1),
    layer("AdaptiveAvgPool3d", VOLUMES, (3, None, 7)),
    layer("AdaptiveMaxPool1d", IMAGES[0], 4),
    layer("AdaptiveMaxPool2d", IMAGES, (None, 4), True),
    layer("AdaptiveMaxPool3d", VOLUMES[0], 3),
]


def history(library, module, input, wrap=lambda function: function):
    """Results, gradients and state over two steps of training and one of evaluation."""

    def step(x):
        results = module(x)
        output = results[0] if isinstance(results, tuple) else results
        loss = (output * output.detach().cos()).sum()
        return results, library.autograd.grad(loss, [x, *module.parameters()])

    found, step = [], wrap(step)
    for scale, training in (1.0, True), (2.0, True), (1.5, False):
        module.train(training)
        found += [step(convert(library, input * scale).requires_grad_())]
    return found, module.state_dict()


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("build, input", LAYERS)
def test_layer_follows_pytorch(build, input, mode):
    ours, theirs = twins(build)
    assert repr(ours) == repr(theirs)
    assert_close(history(proa, ours, input, MODES[mode]), history(torch, theirs, input), atol=1e-10)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_move_under_compile(momentum):
    ours, theirs = twins(lambda nn: nn.BatchNorm2d(4, momentum=momentum))
    assert_close(history(proa, ours, IMAGES, proa.compile), history(torch, theirs, IMAGES))


@pytest.mark.slow
@pytest.mark.parametrize("build, input", LAYERS)
def test_symbolic_batch_and_image_sizes(build, input):
    ours, _ = twins(build)
    fixed = range(input.ndim)[-2:] if isinstance(ours, nn.RMSNorm) else [int(input.ndim > 2)]
    fixed = [0] if isinstance(ours, nn.InstanceNorm1d) else [*fixed, 1]
    program = static.Program()
    with static.program_guard(program):
        shape = [size if d in fixed else None for d, size in enumerate(input.shape)]
        results = ours(static.data("x", shape, proa.float64))
    fetched = list(results) if isinstance(results, tuple) else [results]
    found = static.Executor().run(program, feed={"x": input}, fetch_list=fetched)
    expected = ours(convert(proa, input))
    assert_close(convert(proa, found), expected if isinstance(expected, tuple) else [expected])


def test_an_empty_batch_leaves_the_running_statistics():
    norm = nn.BatchNorm1d(2)
    assert norm(proa.zeros(0, 2)).shape == (0, 2)
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])


def test_an_old_checkpoint_need_not_count_its_batches():
    state = nn.BatchNorm2d(2).state_dict()
    del state["num_batches_tracked"]
    assert nn.BatchNorm2d(2).load_state_dict(state) == ([], [])


@pytest.mark.parametrize("training", [True, False])
def test_half_input_beside_float_parameters(training):
    ours, theirs = nn.BatchNorm2d(4).train(training), torch.nn.BatchNorm2d(4).train(training)
    images = IMAGES.astype(np.float16)
    assert_close(ours(convert(proa, images)), theirs(convert(torch, images)), 2e-3, 2e-3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "norm",
    [
        lambda x: F.batch_norm(x.reshape(4, 1), None, None, training=True),
        lambda x: F.batch_norm(x.reshape(4, 1), proa.tensor([40001.5]), proa.tensor([1.25])),
        lambda x: F.instance_norm(x.reshape(1, 1, 4)),
        lambda x: F.group_norm(x.reshape(1, 2, 2), 1),
    ],
)
def test_values_close_together_far_from_zero(norm, mode):
    found = MODES[mode](norm)(proa.arange(40000.0, 40004.0)).flatten().tolist()
    assert found == pytest.approx([-1.341635, -0.447212, 0.447212, 1.341635], abs=2e-6)


@pytest.mark.parametrize("rank, size", [(1, None), (2, (7, 6)), (3, (2, 2, 4, 5, 6))])
def test_unpooling_follows_pytorch(rank, size):
    def run(library):
        x = convert(library, [IMAGES[0], IMAGES, VOLUMES][rank - 1]).requires_grad_()
        values, indices = getattr(library.nn, f"MaxPool{rank}d")(2, return_indices=True)(x)
        y = getattr(library.nn, f"MaxUnpool{rank}d")(2)(values, indices, size)
        return y, library.autograd.grad(y.square().sum(), x)

    assert_close(run(proa), run(torch))


def test_a_window_of_zeros_has_a_norm_without_slope():
    x = proa.zeros(1, 4, requires_grad=True)
    F.lp_pool1d(x, 2, 2).sum().backward()
    assert x.grad.tolist() == [[0] * 4]


X, PLACES = proa.zeros(2, 3, 4, 4), proa.zeros(2, 3, 4, 4, dtype=proa.int64)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: nn.BatchNorm1d(3)(X), ValueError, "BatchNorm1d: input must have 2 or 3 dim"),
        (lambda: nn.BatchNorm2d(1)(X), proa.ShapeError, r"running_mean has shape \(1,\), but"),
        (lambda: nn.BatchNorm2d(3)(X.double()), proa.DTypeError, "input is proa.float64"),
        (lambda: F.batch_norm(X, None, None), ValueError, "running_mean and running_var are"),
        (lambda: F.instance_norm(X[..., :1, :1]), ValueError, "more than 1 value"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "3 channels cannot be split into 2 groups"),
        (lambda: F.max_pool1d(X, 2), proa.ShapeError, "max_pool1d: input must have 2 or 3"),
        (lambda: F.max_pool2d(X, 2, padding=2), ValueError, "at most half of kernel_size"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), ValueError, "must not be 0"),
        (lambda: F.adaptive_avg_pool2d(X, (1, 2, 3)), ValueError, "one size or 2"),
        (lambda: F.max_unpool2d(X, PLACES, 2, output_size=(20, 8)), ValueError, "within a stride"),
        (lambda: F.max_unpool2d(X, PLACES + 64, 2), IndexError, "index 64 is out of range"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
