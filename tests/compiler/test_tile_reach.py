"""Code beyond a plain stack of layers that stays in row tiles."""

import numpy as np
import pytest

import proa
from proa import runtime
from proa.compiler._loops import Transpose
from proa.ir import ops
from tests.compiler.harness import assert_match, check, grad, library_ops, regions, run, threads
from tests.compiler.test_tiles import check_tiled, layers, network, points, with_gradients


@pytest.mark.parametrize("name", ["hessian", "jacfwd", "jacrev"])
def test_derivatives_under_vmap_are_one_region(name):
    parameters = [proa.from_numpy(p).requires_grad_() for p in layers(2, 16, 16, 3)]

    def model(point):
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            point = (weight @ point + bias).tanh()
        return point

    def step(x):
        derivatives = proa.func.vmap(getattr(proa.func, name)(model))(x)
        return proa.autograd.grad(derivatives.square().mean(), parameters)

    x, compiled = proa.from_numpy(points(301, 2)), proa.compile(step)
    assert_match([g.numpy() for g in compiled(x)], [g.numpy() for g in step(x)], 2e-5)
    net = runtime.load(compiled.programs[0])
    assert [region.rows for region in regions(net) if region.rows > 16] == [301]
    assert library_ops(net) == []


@pytest.mark.parametrize("count", [1, 3])
def test_a_layer_for_each_group_joins_the_layers_for_its_members(count):
    def step(x, *parameters):
        pooled = ops.sum(network(x, parameters[:4]), (1,))
        y = network(ops.tanh(pooled), parameters[4:])
        return y, *with_gradients(ops.mean(ops.square(y)), [x, *parameters])

    with threads(count):
        net = check_tiled(step, points(203, 5, 3), *layers(3, 12, 9), *layers(9, 7, 1))
    assert regions(net)[0].rows == 203


@pytest.mark.parametrize("molecules, tiled_rows", [(130, [130]), (20, [140, 140])])
def test_energies_and_forces_are_tiled_by_molecule_if_there_are_enough(molecules, tiled_rows):
    def step(x, *parameters):
        energies = ops.sum(network(x, parameters, ops.silu), (1, 2))
        losses = [ops.mean(ops.square(y)) for y in (energies, *grad(energies, [x]))]
        return with_gradients(ops.add(*losses), parameters)

    net = check(step, points(molecules, 7, 3), *layers(3, 20, 20, 1), tolerance=2e-5)
    assert [region.rows for region in regions(net)] == tiled_rows


def test_a_batch_that_only_divides_another_keeps_its_own_region():
    def step(a, b, *parameters):
        losses = [ops.mean(ops.square(network(x, parameters))) for x in (a, b)]
        return with_gradients(ops.add(*losses), parameters)

    net = check_tiled(step, points(800, 2), points(200, 2), *layers(2, 20, 20, 1), count=2)
    assert sorted(region.rows for region in regions(net)) == [200, 800]


@pytest.mark.parametrize(
    "left, right",
    [
        ((-1, 3, 4), (-1, 4, 3)),
        ((-1, 12, 1), (-1, 1, 12)),
        ((-1, 1, 12), (-1, 12, 1)),
        ((-1, 2, 1, 2, 3), (-1, 1, 2, 3, 2)),
        ((4,), (-1, 4, 3)),
        ((2, 4), (-1, 4, 3)),
        ((12,), (-1, 12, 1)),
        ((50, 12), (-1, 12, 1)),
    ],
)
def test_products_of_each_rows_own_matrices(left, right):
    def step(x, shared, *parameters):
        y = network(x, parameters)
        first = ops.reshape(ops.sin(y), left) if -1 in left else shared
        product = ops.matmul(first, ops.reshape(y, right))
        return with_gradients(ops.mean(ops.sin(product)), parameters)

    check_tiled(step, points(250, 2), points(*map(abs, left)), *layers(2, 16, 12))


def likelihood(x, labels, *parameters):
    picked = ops.gather(ops.log_softmax(network(x, parameters), 1), 1, labels)
    return with_gradients(ops.mean(picked), parameters)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_classifier_is_one_region(dtype):
    labels = np.random.default_rng(0).integers(0, 10, (333, 1)).astype(dtype)
    check_tiled(likelihood, points(333, 8), labels, *layers(8, 24, 24, 10))


@pytest.mark.parametrize("label", [-1, 10, 1 << 32])
def test_a_label_out_of_range_raises(label):
    labels = np.zeros((333, 1), np.int64)
    labels[-1] = label
    with pytest.raises(IndexError, match=r"gather.*out of range"):
        run(likelihood, points(333, 8), labels, *layers(8, 24, 24, 10))


def test_picks_keep_special_values_in_their_places():
    def step(x, table, index, *parameters):
        # Ties the table to the network's tiles without changing it.
        table = ops.where(ops.isnan(network(x, parameters)), 1, table)
        picked = ops.gather(table, 1, index)
        return picked, ops.scatter_add(table, 1, index, picked)

    rng = np.random.default_rng(0)
    table = rng.choice(np.float32([-0.0, 0, 1, np.nan, np.inf, -np.inf]), (300, 4))
    net = check(step, points(300, 2), table, rng.integers(0, 4, (300, 1)), *layers(2, 30, 30, 4))
    assert library_ops(net) == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows, width", [(97, 2), (121, 5), (200, 8), (215, 13), (192, 16)])
def test_rows_enter_and_leave_tiles_by_transposition(rows, width, dtype):
    def step(x, *parameters):
        x = ops.slice(x, 1, 1, 1 + width)
        y = network(x, parameters)
        return y, ops.cast(y, proa.float32), ops.gt(y, 9), *grad(y, [x])

    x = points(rows, width + 3, dtype=dtype)
    x[[50, -1], 1] = np.nan
    with threads(3):
        net = check_tiled(step, x, *layers(width, 24, 24, width, dtype=dtype))
    kernels = [step.kernel for step in regions(net)[0].steps]
    assert {k.inward for k in kernels if isinstance(k, Transpose)} == {False, True}


@pytest.mark.parametrize("edge", [2, 50, 298])
def test_ranges_of_rows_with_their_own_losses_share_a_region(edge):
    def step(x, known, *parameters):
        y = network(x, parameters)
        boundary = ops.sub(ops.select(ops.slice(y, 0, 0, edge), 1, 0), known)
        inside = ops.sum(ops.sin(ops.slice(y, 0, edge, 300)), (1,))
        loss = ops.add(ops.mean(ops.square(boundary)), ops.mean(ops.square(inside)))
        return with_gradients(loss, parameters)

    check_tiled(step, points(300, 2), points(edge), *layers(2, 20, 20, 3))


def test_an_op_on_a_range_of_rows_leaves_no_nan_in_the_others():
    def step(x, *parameters):
        y = ops.mul(ops.exp(network(x, parameters)), ops.slice(x, 1, 0, 1))
        return with_gradients(ops.sum(ops.sqrt(ops.slice(y, 0, 100, 200))), parameters)

    x = -np.abs(points(300, 2))
    x[100:200] *= -1
    check_tiled(step, x, *layers(2, 20, 20, 1))


def test_ranges_that_read_each_other_end_a_region():
    def step(x, *parameters):
        y = network(x, parameters)
        gap = ops.sub(ops.slice(y, 0, 0, 100), ops.slice(y, 0, 100, 200))
        return with_gradients(ops.mean(ops.square(gap)), parameters[:-1])

    check_tiled(step, points(300, 2), *layers(2, 20, 20, 1), count=2)
