import numpy as np
import pytest
import torch

import proa
from proa import ir, runtime
from tests.runtime.programs import draw, on_cpu

cpu = runtime.get_backend("cpu")


def handle(*shape, dtype=proa.float32):
    return cpu.create_handle(shape, dtype)


def holding(array):
    made = handle(*array.shape)
    made.upload(array)
    return made


def test_log_softmax_runs_again_on_new_contents():
    x, y = handle(3, 5), handle(3, 5)
    parameters = runtime.LogSoftmaxDescriptor(dim=-1, beta=2.0)
    workload = cpu.create_workload(runtime.LogSoftmaxQueueDescriptor([x], [y], parameters))
    assert isinstance(workload, runtime.BaseWorkload)
    assert (workload.backend, workload.op_types) == ("cpu", ("log_softmax",))
    for seed in range(2):
        x.upload(array := draw(3, 5, seed=seed))
        workload.execute()
        expected = torch.log_softmax(2 * torch.from_numpy(array), -1)
        np.testing.assert_allclose(y.download().numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("trainable", [False, True])
def test_transposed_convolution(trainable):
    x, weight, bias = draw(2, 4, 3, 3), draw(4, 3, 2, 2, seed=1), draw(3, seed=2)
    parameters = runtime.TransposeConvolution2dDescriptor(stride=(2, 2), padding=(1, 1, 1, 1))
    y = handle(2, 3, 4, 4)
    data = runtime.TransposeConvolution2dQueueDescriptor([holding(x)], [y], parameters)
    data.bias = runtime.ConstTensorHandle(bias)
    if trainable:
        data.inputs.append(holding(weight))
    else:
        data.weight = runtime.ConstTensorHandle(weight)
    cpu.create_workload(data).execute()
    expected = torch.conv_transpose2d(*map(torch.from_numpy, (x, weight, bias)), 2, 1)
    np.testing.assert_allclose(y.download().numpy(), expected, rtol=1e-5, atol=1e-5)


def log_softmax(inputs, outputs, dim=-1):
    return runtime.LogSoftmaxQueueDescriptor(inputs, outputs, runtime.LogSoftmaxDescriptor(dim))


def transposed(inputs, **constants):
    parameters = runtime.TransposeConvolution2dDescriptor()
    outputs = [handle(1, 1, 2, 2)]
    return runtime.TransposeConvolution2dQueueDescriptor(inputs, outputs, parameters, **constants)


ROW, IMAGE = handle(3), handle(1, 1, 2, 2)
WEIGHT = runtime.ConstTensorHandle(draw(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (log_softmax([ROW], [handle(4)]), ValueError, r"log_softmax: output 0 has shape \(4,\)"),
        (log_softmax([ROW], [handle(3, dtype=proa.float64)]), TypeError, "output 0 is float64"),
        (log_softmax([handle(3, dtype=proa.int64)], [ROW]), TypeError, "must be floating point"),
        (log_softmax([ROW], [handle(3)], dim=1), IndexError, "log_softmax: dim 1 is out of range"),
        (log_softmax([], [ROW]), ValueError, "no handle for input"),
        (log_softmax([ROW, ROW], [handle(3)]), ValueError, "has 2 inputs, but takes 1"),
        (log_softmax([ROW], []), ValueError, "has 0 outputs"),
        (log_softmax([draw(3)], [ROW]), TypeError, "input 0 must be a handle"),
        (log_softmax([ROW], [runtime.ConstTensorHandle(draw(3))]), ValueError, "read-only"),
        (
            runtime.LogSoftmaxQueueDescriptor([ROW], [handle(3)], runtime.SoftmaxDescriptor(0)),
            TypeError,
            "LogSoftmaxDescriptor",
        ),
        (transposed([IMAGE]), ValueError, "no handle for weight"),
        (transposed([ROW], weight=WEIGHT), ValueError, "input must have 4 dimensions"),
        (transposed([handle(1, 8, 2, 2)], weight=WEIGHT), ValueError, "input has 8 channels"),
        (transposed([IMAGE, WEIGHT], weight=WEIGHT), ValueError, "both a constant and input 1"),
        (transposed([IMAGE], weight=handle(1, 1, 1, 1)), TypeError, "must be a ConstTensorHandle"),
    ],
)
def test_a_faulty_queue_descriptor_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        data.validate()
    with pytest.raises(error, match=message):
        cpu.create_workload(data)


def test_an_output_may_not_be_an_input():
    with pytest.raises(ValueError, match="memory of its own"):
        cpu.create_workload(log_softmax([ROW], [ROW]))


def test_a_constant_is_a_read_only_copy():
    array = np.arange(3, dtype=np.float32)
    constant = runtime.ConstTensorHandle(array)
    array[:] = 9
    constant.download().numpy()[:] = 9
    assert isinstance(constant, runtime.ITensorHandle)
    assert constant.download().numpy().tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="read-only"):
        constant.upload(array)


def test_a_handle_starts_at_zero_and_checks_uploads():
    assert handle(2).download().numpy().tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"must have shape \(2,\)"):
        handle(2).upload([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="negative"):
        handle(2, -1)


def test_the_workloads_of_a_network_do_not_run_alone():
    (workload,) = on_cpu(lambda _, x: ir.ops.exp(x), x=(2,)).workloads
    with pytest.raises(RuntimeError, match="only inside a network"):
        workload.execute()


def test_every_descriptor_is_public():
    for info in ir.OPS.values():
        assert getattr(runtime, info.descriptor.__name__) is info.descriptor
        assert info.descriptor.__name__ in runtime.__all__
