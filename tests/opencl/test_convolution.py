"""Convolutions and their adjoints on OpenCL, against PyTorch."""

import math
import random

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from proa import ir, runtime
from proa.backends.opencl import ClTransposeConvolution2dWorkload
from tests.opencl.devices import backend_like, check
from tests.opencl.products import forced, result_of, run_on, workload_for
from tests.opencl.test_matmul import GPU_TILES, SCALAR, WIDE
from tests.ops.rows.convolutions import conv_transpose
from tests.test_convolution import CASES, passes, random_case, window
from tests.test_kernels import assert_close, exact, normal

slow = pytest.mark.slow
SMALL_CASES = {
    "padded": ((2, 3, 7, 16), (18, 3, 3, 3), *window(padding=1)),
    "strided, ragged": ((2, 4, 9, 8), (6, 2, 3, 4), (2, 3), (2, -1, 0, 3), (2, 1), 2),
    "depthwise": ((2, 5, 6, 7), (10, 1, 3, 2), (1, 2), (1, 0, 1, 1), (1, 1), 5),
    "pointwise, strided": ((1, 5, 7, 7), (9, 5, 1, 1), *window(stride=3)),
    "one pixel": ((3, 4, 4, 4), (5, 4, 4, 4), *window()),
    "wide margin": ((1, 2, 3, 5), (3, 2, 2, 3), (40, 1), (41, 30, 39, 30), (1, 30), 1),
    "volumes": ((1, 2, 5, 4, 6), (3, 2, 3, 2, 2), *window(3, 2, 1)),
}


def check_passes(backend, *case, constant=()):
    for ours, theirs in passes(*case, run=run_on(backend, constant)):
        assert_close(ours, theirs)


@pytest.mark.oclgrind
@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize("case", SMALL_CASES)
def test_small_cases(case, planar):
    case = (backend_like("cpu"), *SMALL_CASES[case], planar, np.float32)
    for tile, transposed in [(WIDE, False), (WIDE, True), (SCALAR, True)]:
        with forced(tile, transposed):
            check_passes(*case)
    with forced(WIDE):
        check_passes(*case, constant=(1, 2))


@pytest.mark.oclgrind
@slow
@pytest.mark.parametrize("tile", GPU_TILES, ids=str)
def test_each_tile_of_a_gpu(tile):
    for case, planar in [("padded", True), ("strided, ragged", False), ("depthwise", True)]:
        with forced(tile, transposed=planar):
            check_passes(backend_like("gpu"), *SMALL_CASES[case], planar, np.float32)


@slow
@pytest.mark.parametrize(("planar", "dtype"), [(True, np.float32), (False, np.float64)])
@pytest.mark.parametrize("case", CASES)
def test_larger_cases(case, planar, dtype):
    check_passes(backend_like("cpu"), *CASES[case], planar, dtype)


@slow
def test_random_convolutions():
    for seed in range(120):
        check_passes(backend_like("cpu"), *random_case(seed), constant=(1,) * (seed % 2))


@pytest.mark.parametrize("case", ["padded", "depthwise"])
def test_a_bad_number_reaches_only_the_results_that_read_it(case):
    def spoil(array):
        array[1, 2, 3, 1] = math.nan

    with forced(WIDE):
        pairs = passes(*SMALL_CASES[case], True, np.float32, spoil, run_on(backend_like("cpu")))
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.oclgrind
def test_a_huge_stride_padding_or_dilation_takes_no_memory():
    run, far = run_on(backend_like("cpu")), 2**31 - 1
    x, w = normal(1, 2, 3, 3), normal(2, 2, 3, 3)
    for op, window_ in [
        (ops.conv2d, ((far, far), (far,) * 4)),
        (ops.conv2d, ((1, 1), (far,) * 4, (far, far))),
        (ops.conv_transpose2d, ((1, 1), (far,) * 4, (far, far))),
    ]:
        found = run(op, x, w, None, *window_)
        assert_close(found, op(proa.tensor(x), proa.tensor(w), None, *window_).numpy())


@pytest.mark.oclgrind
def test_empty_operands():
    run, bias = run_on(backend_like("cpu")), normal(3)
    for op, x, w, *window_ in [
        (ops.conv2d, normal(2, 0, 5, 5), normal(3, 0, 3, 3)),
        (ops.conv2d, normal(2, 2, 0, 5), normal(3, 2, 1, 3), (1, 1), (2, 0, 1, 0)),
        (ops.conv_transpose2d, normal(2, 0, 2, 2), normal(0, 3, 2, 2)),
    ]:
        found = run(op, x, w, bias, *window_)
        np.testing.assert_array_equal(found, np.broadcast_to(bias[:, None, None], (2, 3, 3, 3)))
    found = run(ops.conv2d_weight_grad, normal(0, 2, 4, 4), normal(0, 3, 2, 2), (3, 3))
    np.testing.assert_array_equal(found, np.zeros((3, 2, 3, 3)))


@pytest.mark.parametrize(("size", "stride"), [(8, 2), (1, 1)])
def test_no_inserted_zero_is_multiplied(size, stride):
    x, w = normal(2, 6, size, size), normal(6, 5, 4, 4)
    window_ = (stride, stride), (stride - 1,) * 4
    workload = workload_for(backend_like("cpu"), ops.conv_transpose2d, x, w, None, *window_)
    (product,) = [launch for launch in workload.launches if launch.name == "multiply"]
    assert math.prod(product.arguments[6:10]) == x.size * w[0].size
    expected = torch.conv_transpose2d(exact(x), exact(w), None, stride, stride - 1)
    assert_close(result_of(workload).numpy(), expected)


def spread_row(width, padding=(0, 0), output_shape=None):
    backend = backend_like("cpu")
    x = backend.to_device(proa.tensor([[[[1.0, 2, 3]]]]))
    y = backend.create_handle((1, 1, 1, width), proa.float32)
    parameters = runtime.TransposeConvolution2dDescriptor((1, 2), (0, padding[0], 0, padding[1]))
    weight = runtime.ConstTensorHandle([[[[1.0, 10, 100]]]])
    data = runtime.TransposeConvolution2dQueueDescriptor([x], [y], parameters, weight)
    return result_of(ClTransposeConvolution2dWorkload(data, output_shape)).flatten().tolist()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({}, [1, 10, 102, 20, 203, 30, 300]),
        ({"padding": (1, 0)}, [10, 102, 20, 203, 30, 300]),  # 1 and output_padding 1; SAME_LOWER
        ({"padding": (0, 1)}, [1, 10, 102, 20, 203, 30]),  # SAME_UPPER
        ({"output_shape": (1, 6)}, [10, 102, 20, 203, 30, 300]),
        ({"output_shape": (1, 4)}, [102, 20, 203, 30]),
        ({"output_shape": (1, 9)}, [1, 10, 102, 20, 203, 30, 300, 0, 0]),
    ],
    ids=str,
)
def test_the_sides_of_a_transposed_convolution(setting, expected):
    assert spread_row(len(expected), **setting) == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({}, r"output 0 has shape \(1, 1, 1, 6\), but the inputs give \(1, 1, 1, 7\)"),
        ({"output_shape": (6,)}, r"a height and a width, not \(6,\)"),
        ({"output_shape": (1, 6), "padding": (1, 0)}, "excludes the padding"),
    ],
)
def test_a_faulty_output_shape_is_refused(setting, message):
    with pytest.raises(ValueError, match=f"conv_transpose2d: .*{message}"):
        spread_row(6, **setting)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("trainable", ["", "weight", "bias", "weight bias"])
def test_a_transposed_convolution_by_hand(trainable, layout):
    backend, window_ = backend_like("cpu"), ((2, 3), (1, 0, 2, -1), (1, 2), 2, layout)
    arrays = {"input": normal(2, 4, 4, 4), "weight": normal(4, 3, 3, 2), "bias": normal(6)}
    changing = ["input", *trainable.split()]
    inputs = {n: backend.to_device(proa.tensor(arrays[n])) for n in changing}
    frozen = {n: runtime.ConstTensorHandle(x) for n, x in arrays.items() if n not in changing}
    shape = conv_transpose(*map(exact, arrays.values()), *window_).shape
    data = runtime.TransposeConvolution2dQueueDescriptor(
        [inputs.get(name) for name in arrays],
        [backend.create_handle(shape, proa.float32)],
        runtime.TransposeConvolution2dDescriptor(*window_),
        **frozen,
    )
    with forced(WIDE):
        workload = ClTransposeConvolution2dWorkload(data)
    for _ in range(2):
        expected = conv_transpose(*map(exact, arrays.values()), *window_)
        assert_close(result_of(workload).numpy(), expected)
        for name in changing:
            arrays[name] = 1 - 2 * arrays[name]
            inputs[name].upload(arrays[name])


def test_a_network_uses_the_public_workload_and_reads_views():
    def function(x, w):
        image = ir.ops.transpose(ir.ops.slice(x, 2, 1, 5, 2), 2, 3)
        return ir.ops.conv_transpose2d(image, ir.ops.transpose(w, 0, 1), None, (2, 2))

    operands = normal(2, 3, 5, 4), normal(2, 3, 3, 3)
    net = check(backend_like("cpu"), function, *operands, tolerance=1e-6)
    assert list(map(type, net.workloads)) == [ClTransposeConvolution2dWorkload]


@slow
def test_random_transposed_convolutions():
    """With a bias, and with sides that no forward convolution's gradient has."""
    for seed in range(150):
        draw = random.Random(seed)
        size, kernel, stride, dilation = (tuple(draw.choices([1, 2, 3, 4, 6], k=2)) for _ in "1234")
        spread = [(size[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]
        near = [draw.randint(-3, whole - 1) for whole in spread]
        far = [draw.randint(-3, spread[i] - max(near[i], 0) - 1) for i in (0, 1)]
        groups, layout = draw.choice([1, 2, 5, 17]), draw.choice(["NCHW", "NHWC"])
        inputs, outputs = groups * draw.randint(1, 2), draw.randint(1, 3)
        x = normal(2, inputs, *size) if layout == "NCHW" else normal(2, *size, inputs)
        arrays = x, normal(inputs, outputs, *kernel), normal(groups * outputs)
        window_ = stride, (*near, *far), dilation, groups, layout
        with forced(WIDE, transposed=seed % 2):
            found = run_on(backend_like("cpu"))(ops.conv_transpose2d, *arrays, *window_)
        assert_close(found, conv_transpose(*map(exact, arrays), *window_))
