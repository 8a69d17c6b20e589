"""The convolution kernels' methods, blocks and threads, against PyTorch in float64."""

import math
import random
import sys

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from proa import nn, static
from tests.ops.rows.convolutions import conv, in_layout
from tests.pytorch_twins import convert, twins
from tests.test_kernels import assert_close, exact, normal, run, run_script, threads  # noqa: F401


def passes(image, kernel, stride, padding, dilation, groups, planar, dtype, spoil=None, run=run):
    """Pairs of our result and PyTorch's, for the convolution and both its gradients."""
    rank = len(stride)
    layout = {2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}[rank][planar]

    def laid_out(array):
        return in_layout(torch.as_tensor(array).detach(), layout, True).numpy()

    x, w, bias = (normal(*shape, dtype=dtype) for shape in (image, kernel, kernel[:1]))
    if spoil:
        spoil(x)
    leaves = exact(x).requires_grad_(), exact(w).requires_grad_()
    y = conv(*leaves, exact(bias), stride, padding, dilation, groups, "NC")
    g = normal(*y.shape, dtype=dtype)
    if spoil:
        spoil(g)
    dx, dw = torch.autograd.grad(y, leaves, exact(g))

    spread = [
        (y.shape[2 + i] - 1) * stride[i] + dilation[i] * (kernel[2 + i] - 1) + 1
        for i in range(rank)
    ]
    crop = (*padding[:rank], *(spread[i] - padding[i] - image[2 + i] for i in range(rank)))
    forward, transposed, weight_grad = (
        getattr(ops, name.format(rank))
        for name in ("conv{}d", "conv_transpose{}d", "conv{}d_weight_grad")
    )
    x, g, rest = laid_out(x), laid_out(g), (dilation, groups, layout)
    return [
        (run(forward, x, w, bias, stride, padding, *rest), laid_out(y)),
        (run(transposed, g, w, None, stride, crop, *rest), laid_out(dx)),
        (run(weight_grad, x, g, kernel[2:], stride, padding, *rest), dw.numpy()),
    ]


def window(rank=2, stride=1, padding=0, dilation=1, groups=1):
    return (stride,) * rank, (padding,) * 2 * rank, (dilation,) * rank, groups


CASES = {
    "winograd": ((5, 32, 26, 26), (24, 32, 3, 3), *window(padding=1)),
    "winograd, ragged": ((3, 74, 15, 23), (146, 37, 3, 3), (1, 1), (2, -1, 0, 3), (1, 1), 2),
    "winograd, in slabs": ((14, 130, 4, 4), (270, 130, 3, 3), *window(padding=1)),
    "winograd, volumes": ((1, 36, 5, 12, 11), (40, 36, 3, 3, 3), *window(3, padding=1)),
    "long rows": ((1, 48, 9, 300), (10, 24, 3, 5), (1, 2), (2, -3, -1, 4), (2, 1), 2),
    "signal": ((2, 5, 1, 3000), (9, 5, 1, 3), (1, 1), (0, 900, 0, 0), (1, 450), 1),
    "depthwise": ((4, 21, 40, 40), (21, 1, 3, 3), (2, 2), (0, 1, 1, 0), (1, 1), 21),
    "narrow groups": ((2, 60, 9, 9), (100, 3, 3, 3), *window(padding=1, groups=20)),
    "pointwise": ((2, 500, 10, 10), (70, 500, 1, 1), *window()),
    "pointwise, large images": ((3, 140, 30, 31), (200, 70, 1, 1), *window(groups=2)),
    "few outputs": ((2, 64, 12, 13), (6, 32, 3, 2), *window(padding=1, groups=2)),
    "few inputs": ((2, 2, 20, 21), (32, 2, 4, 4), *window(stride=2, padding=1)),
    "pointwise, strided": ((2, 20, 19, 19), (30, 20, 1, 1), *window(stride=3)),
    "first layer": ((2, 3, 50, 50), (20, 3, 7, 7), *window(stride=2, padding=3)),
    "one pixel": ((30, 40, 4, 4), (24, 40, 4, 4), *window()),
    "volumes": ((2, 6, 9, 10, 11), (18, 6, 4, 3, 2), *window(3, 2, 1)),
}


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("planar", "dtype"), [(True, np.float32), (False, np.float64)])
@pytest.mark.parametrize("case", CASES)
def test_each_method_follows_pytorch(case, planar, dtype):
    for ours, theirs in passes(*CASES[case], planar, dtype):
        assert_close(ours, theirs)


def random_case(seed):
    draw = random.Random(seed)
    rank, groups = draw.choice([2, 2, 3]), draw.choice([1, 1, 2, 5, 19])
    inputs, outputs = (draw.choice([1, 1, 3, 8, 17, 40][: 4 if groups > 5 else 6]) for _ in "io")
    kernel, stride, dilation = (
        tuple(draw.choice(sizes) for _ in range(rank))
        for sizes in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2, 5])
    )
    if draw.random() < 0.25:
        inputs, outputs, groups = draw.randint(30, 70), draw.randint(30, 70), min(groups, 2)
        kernel, stride, dilation = (*kernel[:-2], 3, 3), (*stride[:-2], 1, 1), (1,) * rank
    padding = tuple(draw.choice([0, 0, 1, 2, 4, -1]) for _ in range(2 * rank))
    least = [
        dilation[i] * (kernel[i] - 1) + 1 - padding[i] - padding[i + rank] for i in range(rank)
    ]
    size = [max(fits, 2) + draw.choice([0, 1, 4, 7, 60 // rank**2]) for fits in least]
    image = (draw.randint(1, 3), inputs * groups, *size)
    options = draw.random() < 0.6, draw.choice([np.float32, np.float64])
    return image, (outputs * groups, inputs, *kernel), stride, padding, dilation, groups, *options


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 200), marks=pytest.mark.slow)], ids=str
)
def test_random_convolutions(seeds):
    for seed in seeds:
        for ours, theirs in passes(*random_case(seed)):
            assert_close(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_instruction_sets(isa):
    result = run_script(
        f"""
        import sys
        sys.path[:] = {sys.path}
        from tests.test_convolution import *

        for case in CASES:
            test_each_method_follows_pytorch(case, True, np.float32)
        test_random_convolutions(range(15))
        """,
        PROA_ISA=isa,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("case", ["winograd", "depthwise", "narrow groups"])
def test_a_bad_number_reaches_only_the_results_that_read_it(case, bad):
    def spoil(array):
        array[1, 2, 5, 6] = bad

    for ours, theirs in passes(*CASES[case], True, np.float32, spoil):
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(np.isfinite(ours), finite)
        assert_close(ours[finite], theirs[finite])


def test_a_huge_stride_or_padding_takes_no_memory():
    x, w = normal(1, 2, 3, 3), normal(4, 2, 2, 2)
    far = 2**31 - 1
    y = run(ops.conv2d, x, w, None, (far, far), (far,) * 4)
    assert y.shape == (1, 4, 3, 3)
    assert np.count_nonzero(y) == 4
    assert_close(y[0, :, 1, 1], np.einsum("chw,ochw->o", x[0, :, :2, :2], w))


def test_without_input_channels_the_result_is_the_bias():
    bias = normal(3)
    y = run(ops.conv2d, normal(2, 0, 5, 5), normal(3, 0, 3, 3), bias)
    np.testing.assert_array_equal(y, np.broadcast_to(bias[:, None, None], (2, 3, 3, 3)))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_symbolic_batch_and_image_sizes(rank):
    def build(nn):
        down = getattr(nn, f"Conv{rank}d")(2, 3, 3, 2, 1, padding_mode="replicate")
        return nn.ModuleList([down, getattr(nn, f"ConvTranspose{rank}d")(3, 2, 3, 2, 1)])

    def loss(layers, x):
        return (layers[1](layers[0](x).tanh(), x.shape) * x).sum()

    ours, theirs = twins(build)
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 2, *[None] * rank], proa.float64)
        slopes = static.gradients([loss(ours, x)], [x])
    for shape in (2, 2, 5, 6, 4), (1, 2, 8, 3, 7):
        array = normal(*shape[: rank + 2], dtype=np.float64)
        leaf = convert(torch, array).requires_grad_()
        (found,) = static.Executor().run(program, feed={"x": array}, fetch_list=slopes)
        assert_close(found, torch.autograd.grad(loss(theirs, leaf), leaf)[0])


@pytest.mark.parametrize("offset", [0, 5])
def test_float32_error_stays_small(offset):
    x, w, g = normal(8, 64, 28, 28) + offset, normal(48, 64, 3, 3), normal(8, 48, 26, 26)
    for ours, theirs in (
        (
            proa.conv2d(proa.from_numpy(x), proa.from_numpy(w)).numpy(),
            torch.conv2d(exact(x), exact(w)),
        ),
        (
            run(ops.conv2d_weight_grad, x, g, (3, 3)),
            torch.nn.grad.conv2d_weight(exact(x), w.shape, exact(g)),
        ),
    ):
        assert (exact(ours) - theirs).norm() < 2e-6 * theirs.norm()


def test_an_error_names_the_function_that_was_called():
    with pytest.raises(proa.ShapeError, match=r"conv1d.*input has 3 channels"):
        nn.Conv1d(2, 2, 3)(proa.zeros(1, 3, 8))
