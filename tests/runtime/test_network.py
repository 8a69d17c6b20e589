import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import proa
from proa import ir, runtime
from proa.ir import ops
from tests.runtime.programs import build, constant, draw, layout, on_cpu


def run(net, **feed):
    return [tensor.numpy() for tensor in net.run(feed).values()]


def test_a_small_model():
    weight = draw(4, 3, seed=1)

    def model(program, x):
        y = ops.tanh(ops.linear(x, constant(program, weight)))
        y.name = "y"
        return y, ops.mean(ops.mul(y, 0.5))

    net, x = on_cpu(model, x=(5, 3)), draw(5, 3)
    results = net.run({"x": x})
    assert list(results) == ["y", "output_1"]
    np.testing.assert_allclose(results["y"].numpy(), np.tanh(x @ weight.T), atol=1e-6)
    np.testing.assert_allclose(results["output_1"].item(), np.tanh(x @ weight.T).mean() / 2, 1e-5)
    assert layout(net)[:2] == [("cpu", ("linear",)), ("cpu", ("tanh",))]


def test_names_are_kept_where_they_are_unique():
    def function(_, a, b):
        outputs = [ops.neg(a), ops.exp(a), ops.sin(b), ops.cos(b)]
        for value, name in zip(outputs, [None, "output_0", "twin", "twin"], strict=True):
            value.name = name
        return outputs

    net = on_cpu(function, input_1=(1,), input_2=(1,))
    assert net.input_names == ("input_1", "input_2")
    assert net.output_names == ("output_0_", "output_0", "output_2", "output_3")


def test_gradients_are_expanded_when_loading():
    def function(_, x, weight):
        y = ops.log_softmax(ops.cat([ops.tanh(ops.linear(x, weight)), x], 1), 1)
        return ir.emit((y, y, x, weight), ir.GradDescriptor(1), [x.type, weight.type])

    feed = {"x": draw(5, 3), "weight": draw(4, 3, seed=1)}
    x, weight = (torch.tensor(array, requires_grad=True) for array in feed.values())
    y = torch.cat([(x @ weight.T).tanh(), x], 1).log_softmax(1)
    results = run(on_cpu(function, x=("n", 3), weight=(4, 3)), **feed)
    for result, expected in zip(results, torch.autograd.grad(y, (x, weight), y), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_only_a_constant_weight_is_a_constant_handle():
    def function(program, x, bias):
        weight = constant(program, np.float32([[[[1, 10, 100]]]]))
        return ops.conv_transpose2d(x, weight, bias, (1, 2))

    net = on_cpu(function, x=(1, 1, 1, 3), bias=(1,))
    (result,) = run(net, x=[[[[1, 2, 3]]]], bias=[0])
    assert result.ravel().tolist() == [1, 10, 102, 20, 203, 30, 300]
    data = net.workloads[0].data
    assert isinstance(data, runtime.TransposeConvolution2dQueueDescriptor)
    assert isinstance(data.weight, runtime.ConstTensorHandle) and data.bias is None


def test_a_size_that_no_input_gives_is_reported():
    with pytest.raises(ValueError, match="no input's shape gives the size 'n'"):
        on_cpu(lambda _: ops.iota(ir.symbol("n")))


def test_cpu_has_a_way_to_run_every_op():
    for info in ir.OPS.values():
        assert info.has_kernel or info.strides or info.composite, info.name


def test_views_have_no_workloads_unless_they_copy():
    def strided(_, x):
        return ops.exp(ops.slice(ops.transpose(x, 0, 1), 0, 1, 4, 2))

    def copied(_, x):
        return ops.exp(ops.reshape(ops.transpose(x, 0, 1), (12,)))

    x = draw(3, 4)
    net = on_cpu(strided, x=(3, 4))
    assert layout(net) == [("cpu", ("exp",))]
    np.testing.assert_allclose(run(net, x=x)[0], np.exp(x.T[1:4:2]), rtol=1e-6)
    net = on_cpu(copied, x=(3, 4))
    assert layout(net) == [("cpu", ("reshape",)), ("cpu", ("exp",))]
    np.testing.assert_allclose(run(net, x=x)[0], np.exp(x.T.reshape(12)), rtol=1e-6)


def random_step(rng, value, array):
    dim = rng.randrange(array.ndim)
    match rng.randrange(5):
        case 0:
            dims = tuple(rng.sample(range(array.ndim), array.ndim))
            return ops.permute(value, dims), array.transpose(dims)
        case 1:
            part = slice(rng.randrange(2), rng.randrange(2, 9), rng.randrange(1, 3))
            sliced = ops.slice(value, dim, part.start, part.stop, part.step)
            return sliced, array[(slice(None),) * dim + (part,)]
        case 2:
            shape = tuple(rng.sample(array.shape, array.ndim))
            shape = shape if array.ndim < 3 else (shape[0] * shape[1], *shape[2:])
            return ops.reshape(value, shape), array.reshape(shape)
        case 3:
            return ops.expand(value, (2, *array.shape)), np.broadcast_to(array, (2, *array.shape))
    return ops.neg(value), -array


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_of_views_match_numpy(seed):
    rng, arrays = random.Random(seed), [draw(4, 6, 3)]

    def function(_, x):
        values = [x]
        for _ in range(8):
            i = rng.randrange(max(len(values) - 2, 0), len(values))
            value, array = random_step(rng, values[i], arrays[i])
            values.append(value)
            arrays.append(array)
        return values[::2]

    results = run(on_cpu(function, x=(4, 6, 3)), x=arrays[0])
    for result, expected in zip(results, arrays[::2], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_results_are_fresh_and_distinct():
    def function(program, x):
        y = ops.neg(x)
        return x, y, y, ops.reshape(y, (1, 2)), constant(program, draw(2)), ir.literal(2.5)

    net, x = on_cpu(function, x=(2,)), proa.from_numpy(np.float32([1, 2]))
    x.requires_grad = True
    first, second = net.execute([x]), net.execute([x * 3])
    assert len({tensor.data_ptr() for tensor in [x, *first, *second]}) == 13
    assert not any(tensor.requires_grad for tensor in first)
    assert [t.numpy().tolist() for t in first[:4]] == [[1, 2], [-1, -2], [-1, -2], [[-1, -2]]]
    assert first[5].item() == 2.5


def test_empty_tensors():
    net = on_cpu(lambda _, a, b: (ops.matmul(a, b), ops.exp(a)), a=(2, 0), b=(0, 3))
    product, empty = run(net, a=draw(2, 0), b=draw(0, 3))
    assert product.tolist() == [[0] * 3] * 2 and empty.shape == (2, 0)


def test_numbers_promote_as_in_eager_mode():
    program = build(
        lambda _, x, d: (ops.mul(x, 1 / 3), ops.mul(d, 0.1), ops.eq(x, 0.1)),
        x=(3,),
        d=((1,), proa.float64),
    )
    program.inputs.append(rate := ir.Value((), proa.float64, name="rate", weak=True))
    with ir.Builder(program):
        program.outputs.append(ops.mul(program.inputs[0], rate))
    x = np.float32([0.1, 5, 7])
    results = run(runtime.load(program, ("cpu",)), x=x, d=[1], rate=0.3)
    np.testing.assert_array_equal(results[0], x * np.float32(1 / 3), strict=True)
    assert results[1].tolist() == [0.1] and results[2].tolist() == [True, False, False]
    np.testing.assert_array_equal(results[3], x * np.float32(0.3), strict=True)


def test_a_program_keeps_the_default_dtype_that_it_was_built_with():
    net = on_cpu(lambda _, i: ops.div(i, 3), i=(("n",), proa.int64))
    proa.set_default_dtype(proa.float64)
    try:
        (result,) = run(net, i=[1])
    finally:
        proa.set_default_dtype(proa.float32)
    np.testing.assert_array_equal(result, np.float32([1]) / np.float32(3), strict=True)


def test_each_shape_is_planned_once_in_a_bounded_cache():
    net = on_cpu(lambda _, x: ops.mean(x, (0,)), x=("n", 2))
    assert net.workloads == ()
    plans = []
    for rows in (3, 5, 3, *range(10, 50), 3):
        x = draw(rows, 2)
        np.testing.assert_allclose(run(net, x=x)[0], x.mean(0), atol=1e-6)
        plans.append(net.workloads)
    assert plans[0] is plans[2] and plans[0] is not plans[1] and plans[0] is not plans[-1]


def test_threads_share_a_network():
    net = on_cpu(lambda _, x: ops.neg(ops.mul(ops.add(x, 1), x)), x=("n",))

    def work(seed):
        x = draw(20_000 + seed % 2, seed=seed)
        return all(np.array_equal(run(net, x=x)[0], -((x + 1) * x)) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


@pytest.mark.parametrize("shape", [(3,), (50_000,)])
def test_a_kernel_error_names_the_op_and_its_line(shape):
    net = on_cpu(lambda _, i: ops.floor_divide(7, i), i=(shape, proa.int64))
    with pytest.raises(ZeroDivisionError, match=r"^floor_divide: .*\n  at model.py:7, in forward"):
        net.run({"i": np.zeros(shape, np.int64)})
    assert (run(net, i=np.full(shape, -2))[0] == -4).all()


def test_debug_output_shows_timings_programs_and_plans(monkeypatch, capsys):
    monkeypatch.setenv("PROA_DEBUG", "3")
    on_cpu(lambda _, x: ops.exp(x), x=(2,))
    shown = capsys.readouterr().err
    assert all(text in shown for text in (" ms", "loaded program", "cpu: exp", "arena: 0 bytes"))
