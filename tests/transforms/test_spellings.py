"""The ways in which physics-informed scripts ask for derivatives. All of them go forwards."""

import pytest

import proa
from proa import runtime
from proa.nn import functional as F
from tests.compiler.harness import regions
from tests.transforms.programs import assert_close
from tests.transforms.test_forward import ROWS, WIDTH, Net, arrays, check, grad, leaf

BACKENDS = ("jit", "cpu")


def heat(u, x, t):
    return grad(u, t) - 0.1 * grad(grad(u, x), x)


def divergence(field, points):
    return sum(grad(field[..., i], points)[..., i] for i in range(points.shape[-1]))


def poisson(u, points):
    return divergence(grad(u, points), points)


@pytest.mark.parametrize("shape", [(5, 7), (6, 6), (2, 40), (5, 7, 1), (3, 2, 5), (1, ROWS)])
@pytest.mark.parametrize("flattened", [False, True])
def test_coordinates_on_a_grid(shape, flattened):
    net = Net()

    def residual(x, t):
        points = proa.stack([x, t], -1)
        return heat(net(points.reshape(-1, 2) if flattened else points).reshape(shape), x, t)

    check(residual, [leaf(*shape), leaf(*shape, seed=1)], net.parameters, backends=BACKENDS)


@pytest.mark.parametrize("shape", [(1, ROWS, 2), (3, 3, 3), (2, 3, 4, 2), (2, 3, 6)])
def test_batches_of_batches(shape):
    net = Net(shape[-1], between=proa.sin)
    check(lambda x: poisson(net(x), x), [leaf(*shape)], net.parameters, backends=BACKENDS)


@pytest.mark.parametrize("kind", ["one function", "a function for each batch", "by a product"])
def test_a_branch_and_a_trunk(kind):
    branch, trunk, sensors = Net(5, WIDTH), Net(2, WIDTH), leaf(3, 5).detach()

    def residual(x):
        b, t = branch(sensors), trunk(x)
        u = {
            "one function": lambda: t @ b[0],
            "a function for each batch": lambda: (b[:, None] * t).sum(-1),
            "by a product": lambda: t @ b[:, :, None],
        }[kind]()
        return poisson(u, x)

    check(residual, [leaf(3, ROWS, 2)], branch.parameters + trunk.parameters, backends=BACKENDS)


@pytest.mark.parametrize("sliced", [True, False])
@pytest.mark.parametrize("first", [0, 4])
def test_interior_and_boundary_in_one_call(first, sliced):
    net = Net()

    def residual(x, edge):
        u = net(proa.cat([edge[:first], x, edge]))
        inside = u[first : first + ROWS] if sliced else u
        return poisson(inside, x).sum() + u[-4:]

    check(residual, [leaf(ROWS, 2), leaf(4, 2)], net.parameters, backends=BACKENDS)


def test_derivatives_on_both_of_two_joined_batches():
    net = Net()

    def residual(x, edge):
        inside, outside = net(proa.cat([x, edge])).split([ROWS, 4])
        return proa.cat([poisson(inside * inside, x), poisson(outside, edge)])

    check(residual, [leaf(ROWS, 2), leaf(4, 2)], net.parameters)


@pytest.mark.parametrize("joined_first", [True, False])
def test_losses_on_parts_of_a_batch_share_its_tiles(joined_first):
    net, wanted = Net(), leaf(50, 1).detach()

    def step(x, edge):
        x = x.detach().requires_grad_()
        points = proa.cat([x, edge.detach()])
        u = net(points)
        residual = poisson(u, points)[:500] if joined_first else poisson(u[:500], x)
        loss = ((residual - proa.sin(x[:, 0])) ** 2).mean() + F.mse_loss(u[500:], wanted)
        return proa.autograd.grad(loss, net.parameters)

    compiled, points = proa.compile(step), (leaf(500, 2), leaf(50, 2))
    assert_close(arrays(compiled(*points)), arrays(step(*points)))
    assert len(regions(runtime.load(compiled.programs[0]))) == 1


REDUCTIONS = {
    "prod": lambda h: h.prod(1, True),
    "norm": lambda h: h.norm(dim=1, keepdim=True),
    "amax": lambda h: h.amax(1, True),
    "amin": lambda h: h.amin(1)[:, None],
    "max": lambda h: h.max(1, True).values,
    "min": lambda h: h.min(1).values[:, None],
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_across_features_at_zeros_and_ties(name):
    net = Net(3)
    rows = [[0.0, 0.5, 0.25], [0.0] * 3, [0.5, 0.5, 0.25], [0.25] * 3, [0.1, 0.2, 0.4]]
    points = proa.tensor(rows, dtype=proa.float64, requires_grad=True)

    def residual(x):
        return poisson(net(x) * REDUCTIONS[name](x * (1 - x)), x)

    check(residual, [points], net.parameters, backends=BACKENDS)


def test_softmax_by_hand():
    def between(z):
        weights = proa.exp(z - z.max(-1, keepdim=True)[0])
        return weights / weights.sum(-1, keepdim=True)

    net = Net(between=between)
    check(lambda x: poisson(net(x), x), [leaf(ROWS, 2)], net.parameters)


@pytest.mark.parametrize("tracked", [False, True])
def test_columns_that_are_cut_from_one_tensor(tracked):
    net, low, high = Net(), leaf(2).detach() - 2, leaf(2).detach() + 2

    def residual(points):
        points = points if tracked else points.detach()
        x, t = points[:, 0:1].requires_grad_(), points[:, 1:2].requires_grad_()
        return heat(net(2 * (proa.cat([x, t], 1) - low) / (high - low) - 1), x, t)

    check(residual, [leaf(ROWS, 2)], net.parameters)


def test_cached_rows_of_the_jacobian():
    net = Net(2, 3)

    def residual(x):
        y = net(x)
        rows = [grad(y[:, i : i + 1], x) for i in range(3)]
        second = [grad(rows[0][:, j : j + 1], x)[:, j : j + 1] for j in range(2)]
        return y[:, 1:2] * rows[0][:, 1:2] + rows[2][:, 0:1] - 0.02 * sum(second) + rows[1]

    check(residual, [leaf(ROWS, 2)], net.parameters)


@pytest.mark.parametrize("dimensions", [10, 40])
def test_a_laplacian_in_many_dimensions(dimensions):
    net = Net(dimensions)
    check(lambda x: poisson(net(x), x), [leaf(ROWS, dimensions)], net.parameters)


def test_a_learnable_slope_and_causal_weights():
    slope, weights = leaf(1), leaf(3, 4)
    net = Net(between=lambda z: F.silu(10 * slope * z))

    def residual(x, t):
        found = weights * heat(net(proa.stack([x, t], -1)), x, t).reshape(3, 4)
        earlier = proa.cumsum((found**2).mean(1, True), 0).detach()
        return proa.exp(-earlier) * found

    check(residual, [leaf(12), leaf(12, seed=1)], [*net.parameters, slope, weights])
