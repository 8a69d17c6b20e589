"""Row tiles: which programs get them, and that they compute what the eager kernels do."""

from itertools import pairwise

import numpy as np
import pytest

import proa
from proa import runtime
from proa.compiler._loops import Accumulate, Project
from proa.ir import ops
from proa.rules import dtypes
from proa.transforms._forward._choice import choosing
from tests.compiler.harness import (
    assert_match,
    check,
    compiled_kernels,
    grad,
    library_ops,
    regions,
    run,
    threads,
)


def layers(*widths, dtype=np.float32, seed=0):
    """A weight and a bias for each layer."""
    rng = np.random.default_rng(seed)
    shapes = [s for a, b in pairwise(widths) for s in ((b, a), (b,))]
    return [(rng.standard_normal(shape) / shape[-1] ** 0.5).astype(dtype) for shape in shapes]


def points(*shape, dtype=np.float32):
    return np.random.default_rng(1).uniform(-1, 1, shape).astype(dtype)


def network(x, parameters, activation=ops.tanh):
    for weight, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = activation(ops.linear(x, weight, bias))
    return ops.linear(x, *parameters[-2:])


def with_gradients(loss, parameters):
    return loss, *grad(loss, parameters)


def regression(x, *parameters):
    return with_gradients(ops.mean(ops.square(network(x, parameters))), parameters)


def residual_loss(x, parameters, activation=ops.tanh):
    u = network(x, parameters, activation)
    (slopes,) = grad(u, [x])
    u_x, u_t = ops.slice(slopes, 1, 0, 1), ops.slice(slopes, 1, 1, 2)
    u_xx = ops.slice(grad(u_x, [x])[0], 1, 0, 1)
    return ops.mean(ops.square(ops.sub(ops.add(u_t, ops.mul(u, u_x)), ops.mul(0.003, u_xx))))


def burgers(x, *parameters):
    return with_gradients(residual_loss(x, parameters), parameters)


def check_tiled(function, *inputs, count=1, tolerance=2e-5):
    net = check(function, *inputs, tolerance=tolerance)
    assert (len(regions(net)), library_ops(net)) == (count, [])
    assert not net.fallbacks
    return net


@pytest.mark.parametrize("rows", [23, 96, 97, 1000])
@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_a_step_against_numpy(rows, dtype, tolerance):
    inputs = points(rows, 3, dtype=dtype), *layers(3, 21, 2, dtype=dtype)
    found, net = run(regression, *inputs)
    assert len(regions(net)) == 1
    x, w1, b1, w2, b2 = (array.astype(np.float64) for array in inputs)
    hidden = np.tanh(x @ w1.T + b1)
    y = hidden @ w2.T + b2
    dy = 2 * y / y.size
    dz = dy @ w2 * (1 - hidden**2)
    expected = [np.asarray(np.mean(y**2)), dz.T @ x, dz.sum(0), dy.T @ hidden, dy.sum(0)]
    assert_match(found, expected, tolerance)


@pytest.mark.parametrize(
    "widths", [(1, 2, 3, 1), (2, 5, 7, 13, 4), (3, 50, 33, 2), (2, 130, 130, 1)]
)
def test_any_layer_width(widths):
    check_tiled(regression, points(500, widths[0]), *layers(*widths))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("activation", [ops.tanh, ops.sin, ops.silu, ops.gelu])
def test_forward_and_backward_of_a_derivative_loss_are_one_region(activation, mode):
    def step(x, *parameters):
        return with_gradients(residual_loss(x, parameters, activation), parameters)

    with choosing(mode):
        check_tiled(step, points(300, 2), *layers(2, 20, 20, 20, 1))


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_the_same_bits_on_every_run_at_any_thread_count(count):
    inputs = points(1500, 2), *layers(2, 20, 20, 1)
    with threads(count):
        assert regions(check_tiled(burgers, *inputs))[0].tasks == count
        assert_match(run(burgers, *inputs)[0], run(burgers, *inputs)[0])


def test_padding_rows_never_reach_a_sum():
    """No operand of a sum over rows is finite at a row of zeros."""

    def step(x, weight):
        hidden = ops.div(ops.matmul(ops.log(x), weight), ops.slice(x, 1, 0, 1))
        return ops.matmul(ops.transpose(hidden, 0, 1), ops.rsqrt(x)), ops.sum(hidden, (0,))

    for rows in (50, 201):
        check_tiled(step, points(rows, 4) + 2, points(4, 9))


def test_sums_over_millions_of_rows_are_accurate():
    x, weight = points(3_000_000, 2) + 2, np.eye(2, dtype=np.float32)

    def step(x, weight):
        y = ops.abs(ops.matmul(ops.abs(ops.matmul(x, weight)), weight))
        return ops.sum(y, (0,)), ops.matmul(ops.transpose(y, 0, 1), y)

    found, net = run(step, x, weight)
    assert len(regions(net)) == 1
    exact = x.astype(np.float64)
    assert_match(found, [exact.sum(0), exact.T @ exact], 2e-7)


def test_memory_and_code_do_not_depend_on_the_number_of_rows():
    parameters = layers(2, 20, 20, 1)
    _, small = run(burgers, points(2000, 2), *parameters)
    before = compiled_kernels()
    _, large = run(burgers, points(20011, 2), *parameters)
    assert compiled_kernels() == before
    assert (large.arena_bytes, large.scratch_bytes) == (small.arena_bytes, small.scratch_bytes)


def test_streams_that_share_a_weight_or_a_total_share_a_call():
    def step(a, b, weight):
        ya, yb = (ops.tanh(ops.linear(x, weight)) for x in (a, b))
        return grad(ops.sum(ops.mul(ya, yb)), [weight])

    (region,) = regions(check_tiled(step, points(400, 8), points(400, 8) ** 2, points(16, 8)))
    products = [s for s in region.steps if isinstance(s.kernel, Project | Accumulate)]
    assert [step.arguments for step in products] == [[2], [2]]


def test_terms_are_merged_through_transposes_but_not_when_they_are_read_elsewhere():
    def step(x, weight):
        a, b, c, d = (f(ops.matmul(x, weight)) for f in (ops.tanh, ops.sin, ops.cos, ops.abs))
        ab, bc, cd, da, ac = (
            ops.matmul(ops.transpose(left, 0, 1), right)
            for left, right in ((a, b), (b, c), (c, d), (d, a), (a, c))
        )
        inner = ops.add(ops.transpose(ops.add(ab, ac), 0, 1), bc)
        return ops.add(ops.add(ops.transpose(inner, 0, 1), cd), da), da

    (region,) = regions(check_tiled(step, points(400, 3), points(3, 12)))
    sums = [step.arguments for step in region.steps if isinstance(step.kernel, Accumulate)]
    assert sorted(sums) == [[1], [1], [3]]


def test_fused_ops_along_the_features_stay_in_the_region():
    def step(x, *parameters):
        y = network(x, parameters, lambda z: ops.layer_norm(z, z.shape[1:]))
        return with_gradients(ops.mean(ops.log_softmax(y, 1)), parameters)

    check_tiled(step, points(500, 3), *layers(3, 16, 16, 5))


def test_a_library_op_on_a_weight_does_not_cut_a_region():
    def step(x, order, *parameters):
        chosen = [*parameters[:2], ops.gather(parameters[2], 0, order), *parameters[3:]]
        return with_gradients(residual_loss(x, chosen), parameters)

    order = np.random.default_rng(0).integers(0, 12, (12, 12))
    net = check(step, points(500, 2), order, *layers(2, 12, 12, 1), tolerance=2e-5)
    assert (len(regions(net)), library_ops(net)) == (1, ["gather", "scatter_add"])


def test_columns_that_are_picked_by_a_list_stay_in_the_region():
    net = proa.nn.Sequential(proa.nn.Linear(2, 16), proa.nn.Tanh(), proa.nn.Linear(16, 3))

    def step(x):
        slopes = proa.autograd.grad(net(x)[:, [0]].sum(), x, create_graph=True)[0]
        return proa.autograd.grad(slopes[..., [-1, 0]].square().mean(), net[0].weight)[0]

    x, compiled = proa.from_numpy(points(500, 2)).requires_grad_(), proa.compile(step)
    assert_match([compiled(x).numpy()], [step(x).numpy()], 1e-5)
    network = runtime.load(compiled.programs[0])
    assert (len(regions(network)), library_ops(network)) == (1, [])


def test_what_all_rows_share_is_computed_outside():
    def step(x, code, *parameters):
        shift = network(ops.expand(code, (x.shape[0], 2)), parameters)
        return ops.sum(ops.mul(network(x, parameters), shift))

    (region,) = regions(check_tiled(step, points(500, 2), points(1, 2), *layers(2, 80, 80, 3)))
    assert [s.arguments for s in region.steps if isinstance(s.kernel, Project)] == [[1]] * 3


def test_work_along_the_features_stays_in_the_region():
    def step(x, t, *parameters):
        hidden = ops.linear(ops.cat([ops.sin(x), t], 1), *parameters[:2])
        gate, value = ops.slice(hidden, 1, 0, 12, 2), ops.slice(hidden, 1, 1, 12, 2)
        hidden = ops.reshape(ops.mul(ops.sigmoid(gate), value), (-1, 2, 3))
        hidden = ops.sub(hidden, ops.amax(hidden, (2,), True))
        hidden = ops.reshape(ops.permute(hidden, (0, 2, 1)), (-1, 6))
        y = ops.linear(hidden, *parameters[2:])
        return y, *with_gradients(ops.mean(ops.square(y)), [x, *parameters])

    check_tiled(step, points(333, 2), points(333, 1), *layers(3, 12), *layers(6, 2))


def test_rows_may_span_several_axes_and_inputs_may_be_strided():
    x = points(7, 40, 6)[:, :, ::2]
    check_tiled(regression, x, *layers(3, 10, 10, 2))


def test_two_batches_are_two_regions():
    def step(inside, boundary, *parameters):
        edge = ops.mean(ops.square(network(boundary, parameters)))
        return with_gradients(ops.add(residual_loss(inside, parameters), edge), parameters)

    check_tiled(step, points(1000, 2), points(60, 2), *layers(2, 20, 20, 1), count=2)


def test_a_batch_as_large_as_a_layer():
    check_tiled(burgers, points(64, 2), *layers(2, 64, 64, 1))


def test_a_batch_mean_inside_the_network_ends_a_region():
    def centered(z):
        return ops.tanh(ops.sub(z, ops.mean(z, (0,))))

    def step(x, *parameters):
        loss = ops.mean(ops.square(network(x, parameters, centered)))
        return with_gradients(loss, parameters[::2])

    net = check(step, points(700, 2), *layers(2, 16, 16, 1), tolerance=2e-5)
    assert len(regions(net)) > 1


def test_a_later_region_recomputes_what_would_be_costly_to_store():
    def step(x, *parameters):
        return with_gradients(ops.log(residual_loss(x, parameters)), parameters)

    net = check_tiled(step, points(5000, 2), *layers(2, 20, 20, 20, 1), count=2)
    assert net.arena_bytes < 5000 * 20 * 4


def test_very_wide_layers_and_single_products_are_left_to_the_library():
    net = check(regression, points(128, 784), *layers(784, 512, 10), tolerance=1e-5)
    assert not regions(net)
    assert library_ops(check(ops.matmul, points(4096, 64), points(64, 64))) == ["matmul"]


def test_integer_division_stays_out_of_the_tiles():
    def step(x, *parameters):
        y = ops.cast(ops.add(ops.mul(ops.abs(network(x, parameters)), 0), 2), dtypes.int32)
        return ops.floor_divide(7, y)

    assert regions(check(step, points(101, 2), *layers(2, 8, 8, 1)))


def random_layer(rng, values, new_parameter):
    x = values[-1]
    rows, width = x.shape
    same = [value for value in values if value.shape == x.shape]
    match rng.choice(["linear"] * 4 + ["gate", "residual", "slice", "cat", "norm", "mix", "scale"]):
        case "linear":
            count = int(rng.choice([1, 3, 8, width, 17]))
            if rng.random() < 0.3:
                return ops.tanh(ops.matmul(x, new_parameter(width, count)))
            activation = rng.choice([ops.tanh, ops.sin, ops.silu, ops.sigmoid, ops.softplus])
            return activation(ops.linear(x, new_parameter(count, width), new_parameter(count)))
        case "gate":
            return ops.mul(x, ops.sigmoid(same[rng.integers(len(same))]))
        case "residual":
            return ops.add(x, same[0])
        case "slice" if width > 2:
            return ops.slice(x, 1, 1, width, int(rng.integers(1, 3)))
        case "cat":
            return ops.cat([x, values[rng.integers(len(values))]], 1)
        case "norm":
            return ops.div(x, ops.add(ops.sum(ops.square(x), (1,), True), 1))
        case "mix" if rng.random() < 0.5:
            return ops.add(x, ops.mean(ops.square(x), (0,)))
        case "mix":
            return ops.add(x, ops.cat([ops.slice(x, 0, 1, rows), ops.slice(x, 0, 0, 1)], 0))
    return ops.mul(x, new_parameter(width))


def random_step(seed):
    """A function of the points and of one vector, from which it cuts its parameters."""

    def step(x, pool):
        rng = np.random.default_rng(seed)
        parameters = []

        def new_parameter(*shape):
            start = int(rng.integers(100))
            part = ops.slice(pool, 0, start, start + int(np.prod(shape)))
            parameters.append(ops.reshape(part, shape))
            return parameters[-1]

        values = [x, ops.tanh(ops.linear(x, new_parameter(8, 2)))]
        for _ in range(5):
            values.append(random_layer(rng, values, new_parameter))
        y = values[-1]
        for _ in range(rng.integers(3)):
            y = ops.add(ops.select(grad(ops.sin(y), [x])[0], 1, 0), ops.select(values[-1], 1, 0))
        return y, *with_gradients(ops.mean(ops.square(y)), parameters)

    return step


def test_random_programs(full):
    seeds = range(200 if full else 12)
    tiled = 0
    for seed in seeds:
        x = points([8, 17, 100, 257][seed % 4], 2, dtype=np.float64)
        net = check(random_step(seed), x, points(5000, dtype=np.float64), tolerance=1e-9)
        tiled += bool(regions(net))
    assert tiled >= 0.75 * len(seeds)
