"""Forward derivatives, through `proa.compile` and against eager mode."""

import math
from itertools import pairwise

import numpy as np
import pytest

import proa
from proa import runtime, static
from proa.nn import functional as F
from proa.transforms import decompose, simplify
from proa.transforms._forward import choosing
from tests.compiler.harness import regions
from tests.transforms import programs
from tests.transforms.programs import assert_close
from tests.transforms.random_programs import random_program

ROWS, WIDTH = 9, 6


def leaf(*shape, seed=0):
    array = np.random.default_rng([seed, *shape]).uniform(-1, 1, shape)
    return proa.from_numpy(np.array(array)).requires_grad_()


def grad(y, x, cotangent=None):
    cotangent = proa.ones_like(y) if cotangent is None else cotangent
    return proa.autograd.grad(y, x, cotangent, create_graph=True)[0]


def columns(u, points):
    return grad(u.sum(), points).unbind(1)


class Net:
    def __init__(self, inputs=2, outputs=1, between=proa.tanh, depth=2):
        widths = [inputs, *[WIDTH] * depth, outputs]
        self.layers = [
            (leaf(b, a, seed=i), leaf(b, seed=i)) for i, (a, b) in enumerate(pairwise(widths))
        ]
        self.parameters = [tensor for layer in self.layers for tensor in layer]
        self.between = between

    def __call__(self, h):
        for layer in self.layers[:-1]:
            h = self.between(F.linear(h, *layer))
        return F.linear(h, *self.layers[-1])


def burgers(u, points, viscosity=0.003):
    u_x, u_t = columns(u, points)
    return u_t + u.reshape(-1) * u_x - viscosity * columns(u_x, points)[0]


def laplacian(u, points):
    return sum(columns(slope, points)[i] for i, slope in enumerate(columns(u, points)[:2]))


def plate(u, points):
    u_xx, u_yy = (columns(slope, points)[i] for i, slope in enumerate(columns(u, points)))
    u_xxx, u_xxy = columns(u_xx, points)
    u_yyyy = columns(columns(u_yy, points)[1], points)[1]
    return columns(u_xxx, points)[0] + 2 * columns(u_xxy, points)[1] + u_yyyy - 1


VISCOSITY = leaf().detach()


def navier_stokes(outputs, points, viscosity):
    psi_x, psi_y, _ = columns(outputs[:, 0], points)
    u, v = psi_y, -psi_x
    residuals = []
    for w, pressure in zip((u, v), columns(outputs[:, 1], points), strict=False):
        w_x, w_y, w_t = columns(w, points)
        residuals.append(w_t + u * w_x + v * w_y + pressure - viscosity * laplacian(w, points))
    return proa.stack(residuals)


def arrays(tensors):
    return [tensor.detach().numpy() for tensor in tensors]


def training_step(residual, targets):
    def step(*points):
        found = residual(*points)
        loss = (found**2).mean()
        return found.detach(), *proa.autograd.grad(loss, targets, materialize_grads=True)

    return step


def check(residual, points, parameters, mode="forward", backends=("cpu",)):
    """Compares the residual and its loss's gradients, and the mode of the inner gradients."""
    step = training_step(residual, [*parameters, *points])
    with choosing() as choices:
        found = proa.compile(step, backends=backends)(*points)
    assert_close(arrays(found), arrays(step(*points)))
    assert {choice.mode for choice in choices[:-1]} == {mode}
    return choices


BETWEEN_LAYERS = {
    "tanh": proa.tanh,
    "sine": lambda z: proa.sin(3 * z),
    "sigmoid": proa.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "softplus": F.softplus,
    "elu": F.elu,
    "mish": lambda z: z * proa.tanh(F.softplus(z)),
    "relu cubed": lambda z: F.relu(z) ** 3,
    "fifth power": lambda z: (z / 2) ** 5,
    "rational": lambda z: z / (1 + z * z),
    "residual": lambda z: z + proa.tanh(z.flip(1)),
    "gated": lambda z: proa.tanh(z) * proa.sigmoid(z.roll(1, 1)),
    "layer norm": lambda z: F.layer_norm(F.relu(z) + z, (WIDTH,)),
    "softmax": lambda z: proa.softmax(F.relu(z), 1),
    "detach": lambda z: proa.tanh(z * proa.cos(z).detach()),
}


@pytest.mark.parametrize("name", BETWEEN_LAYERS)
def test_any_row_wise_function(name):
    net = Net(between=BETWEEN_LAYERS[name])
    check(lambda x: plate(net(x), x), [leaf(ROWS, 2)], net.parameters)


FREQUENCIES = leaf(2, 1).detach()
FEATURES = {
    "scaled": lambda x: 2 * (x - proa.tensor([-1.0, 0.5])) / proa.tensor([2.0, 3.0]) - 1,
    "fourier": lambda x: proa.cat([proa.sin(x * math.pi), proa.cos(x @ FREQUENCIES)], 1),
    "by column": lambda x: proa.stack([x[:, 1], proa.exp(x[:, 0])], dim=-1),
    "indexed": lambda x: x[:, [1, 0, 1]],
    "transposed": lambda x: proa.stack([x[:, 0], x[:, 0] * x[:, 1]]).T,
    "outer product": lambda x: (x[:, :, None] @ x[:, None, :]).flatten(1),
    "single precision": lambda x: x + x.detach().float(),
}


@pytest.mark.parametrize("name", FEATURES)
def test_features_of_the_points(name):
    points, features = leaf(ROWS, 2), FEATURES[name]
    net = Net(features(points).shape[1])
    check(lambda x: burgers(net(features(x)), x), [points], net.parameters)


@pytest.mark.parametrize("shape", [(ROWS,), (ROWS, 1)])
def test_separate_coordinates(shape):
    net = Net()

    def residual(x, t):
        u = net(proa.stack([x, t], 1) if x.ndim == 1 else proa.cat([x, t], 1)).reshape(shape)
        u_x, u_t = proa.autograd.grad(u, [x, t], proa.ones_like(u), create_graph=True)
        return grad(u_x, t) + grad(u_t, x) + grad(grad(u * u_x, x), x)

    check(residual, [leaf(*shape), leaf(*shape, seed=1)], net.parameters)


@pytest.mark.parametrize("kind", ["ones", "mean", "some rows", "learnt", "varying"])
def test_any_cotangent(kind):
    net, weights = Net(outputs=3), leaf(3, seed=5)

    def residual(x):
        u = net(x)
        slopes = {
            "ones": lambda: grad(u, x),
            "mean": lambda: grad(u.mean() + 2 * u[:, 1].sum(), x),
            "some rows": lambda: grad(u[2:5], x),
            "learnt": lambda: grad(u, x, weights.expand(ROWS, 3)),
            "varying": lambda: grad(u, x, proa.sin(u)),
        }[kind]()
        return laplacian(slopes[:, 0], x)

    check(residual, [leaf(ROWS, 2)], [*net.parameters, weights])


@pytest.mark.parametrize("backends", [("cpu",), ("jit", "cpu")])
@pytest.mark.parametrize("viscosity", [0.0, 0.3])
def test_a_learnable_coefficient(viscosity, backends):
    net, nu = Net(3, 2), proa.tensor(viscosity, dtype=proa.float64, requires_grad=True)
    points = [leaf(ROWS, 3)]
    check(lambda x: navier_stokes(net(x), x, nu), points, [*net.parameters, nu], backends=backends)


@pytest.mark.parametrize("tensors", ["h", "m", "hm"])
def test_coefficients_whose_square_underflows(tensors):
    net = Net()
    h, m = (proa.tensor(1e-200, dtype=proa.float64) if c in tensors else 1e-200 for c in "hm")

    def residual(x):
        u_x, u_t = columns(net(x), x)
        return (h * u_t + columns(u_x, x)[0] * h / m * h) / m

    check(residual, [leaf(ROWS, 2)], net.parameters)


def test_a_coefficient_that_depends_on_the_solution():
    net = Net()

    def residual(x):
        u = net(x)
        u_x, u_t = columns(u, x)
        return u_t - u_x.abs().mean().detach() * columns(u_x, x)[0]

    check(residual, [leaf(ROWS, 2)], net.parameters)


def test_several_networks_and_a_boundary_term():
    net, conductivity = Net(), Net(between=proa.sin, depth=1)

    def step(x, edge):
        flux = conductivity(x) * grad(net(x), x)
        interior = laplacian(flux[:, 0], x) + columns(flux[:, 1], x)[1]
        loss = (interior**2).mean() + (grad(net(edge), edge) ** 2).mean()
        return proa.autograd.grad(loss, net.parameters[:-1] + conductivity.parameters)

    points = leaf(ROWS, 2), leaf(4, 2)
    with choosing() as choices:
        found = proa.compile(step, backends=("cpu",))(*points)
    assert_close(arrays(found), arrays(step(*points)))
    assert [choice.mode for choice in choices] == ["forward"] * 5 + ["reverse"] * 2


def test_points_that_start_to_require_grad_inside():
    net = Net()

    def step(x):
        x = (2 * x).requires_grad_()
        return [burgers(net(x), x).detach()]

    points = leaf(ROWS, 2).detach()
    with choosing() as choices:
        assert_close(arrays(proa.compile(step)(points)), arrays(step(points)))
    assert {choice.mode for choice in choices} == {"forward"}


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda z: proa.tanh(z - z.mean(0)), "tanh mixes the rows"),
        (lambda z: proa.softmax(z, 0), "mixes the rows"),
        (lambda z: proa.tanh(z @ z.T @ z), "matmul mixes the rows"),
        (lambda z: proa.tanh(z + z.flip(0)), "mixes the rows"),
        (lambda z: proa.tanh(z.T.reshape(ROWS, WIDTH)), "mixes the rows"),
        (lambda z: proa.tanh(z - z.amax(0)), "mixes the rows"),
        (lambda z: proa.tanh(proa.cat([z, z])[1 : ROWS + 1]), "mixes the rows"),
        (lambda z: proa.tanh(z).cumsum(1), "linear_scan has no forward rule"),
    ],
)
def test_reverse_mode_stays_where_it_has_to(between, reason):
    net = Net(between=between)
    choices = check(lambda x: burgers(net(x), x), [leaf(ROWS, 2)], net.parameters, "reverse")
    assert reason in choices[0].reason


def test_a_gradient_by_a_value_in_between():
    net = Net()

    def residual(x):
        u = net(x)
        found = burgers(u, x)
        return found + grad(found, u).reshape(-1)

    check(residual, [leaf(ROWS, 2)], net.parameters, "reverse")


@pytest.mark.parametrize(
    ("features", "mode"),
    [
        (lambda x: proa.sqrt(F.relu(x[:, 1:] - 0.5)) + x, "reverse"),
        (lambda x: proa.sqrt((F.relu(x - 0.5) ** 2).sum(1, True)) + x, "reverse"),
        (proa.sqrt, "reverse"),
        (lambda x: proa.sqrt(proa.sin(x)[:, 1:].sum(1, True)) + x, "reverse"),
        (lambda x: proa.cat([x[:, :1], proa.sqrt(x[:, 1:])], 1), "forward"),
    ],
)
def test_an_infinite_slope_that_reverse_mode_discards(features, mode):
    net = Net()

    def step(x):
        return [columns(net(features(x)), x)[0].detach()]

    points = proa.tensor([[0.25, 0.0], [0.75, 0.9]], dtype=proa.float64, requires_grad=True)
    with choosing("forward") as choices:
        assert_close(arrays(proa.compile(step)(points)), arrays(step(points)))
    assert choices[0].mode == mode


def test_a_compiled_residual_is_differentiated_from_outside():
    net, points = Net(), leaf(ROWS, 2)

    def residual(x):
        return burgers(net(x), x)

    def orders(function):
        first = proa.autograd.grad(
            (function(points) ** 2).sum(), [points, *net.parameters], create_graph=True
        )
        second = proa.autograd.grad(sum((g**2).sum() for g in first), [points, *net.parameters])
        return arrays([*first, *second])

    with choosing() as choices:
        assert_close(orders(proa.compile(residual, backends=("cpu",))), orders(residual))
    assert [choice.mode for choice in choices].count("forward") == 2 * 3


def test_a_symbolic_batch():
    with static.program_guard(program := static.Program()):
        x = static.data("x", [None, 2], proa.float64)
        (slopes,) = static.gradients([proa.sin(x[:, 0] * x[:, 1]).sum()], [x])
        (second,) = static.gradients([slopes[:, 0].sum()], [x])
        u_xx = second[:, 0]
    with choosing("forward") as choices:
        for rows in (5, 1, 0):
            points = leaf(rows, 2).detach().numpy()
            found = static.Executor().run(program, feed={"x": points}, fetch_list=[u_xx])
            assert_close(found, [-(points[:, 1] ** 2) * np.sin(points.prod(1))])
    assert {choice.mode for choice in choices} == {"forward"}


@pytest.mark.parametrize(
    ("residual", "inputs", "outputs", "streams", "elementwise"),
    [
        (burgers, 2, 1, 3, 27),
        (plate, 2, 1, 9, 250),
        (lambda u, x: laplacian(laplacian(u, x), x), 2, 1, 9, 250),
        (lambda u, x: navier_stokes(u, x, VISCOSITY), 3, 2, 9, 190),
    ],
    ids=["burgers", "plate", "laplacian twice", "navier-stokes"],
)
def test_the_cost_of_a_layer(residual, inputs, outputs, streams, elementwise):
    def counts(depth):
        net, points = Net(inputs, outputs, depth=depth), leaf(ROWS, inputs)
        step = training_step(lambda x: residual(net(x), x), net.parameters)
        compiled = proa.compile(step, backends=("cpu",))
        compiled(points)
        ops = simplify(decompose(compiled.programs[0])).ops
        wide = [op for op in ops if op.outputs[0].shape == (ROWS, WIDTH) and op.type != "matmul"]
        return np.array([[op.type for op in ops].count("matmul"), len(wide)])

    products, others = counts(4) - counts(3)
    assert products == 3 * streams
    assert others <= elementwise


def test_a_first_gradient_by_several_columns_stays_in_reverse():
    net = Net(3, 2)

    def residual(x):
        u = net(x)
        return grad(u[:, 0], x) * grad(u[:, 1], x)

    check(residual, [leaf(ROWS, 3)], net.parameters, "reverse")


def test_random_programs(full):
    count, both = 200 if full else 8, 0
    for seed in range(count):
        program = random_program(seed)
        inputs = programs.draw(program, seed)
        expected = programs.run_eagerly(program, *inputs)
        with choosing() as choices:
            net = runtime.load(program, ("jit", "cpu"))
        assert_close(arrays(net.execute(list(map(proa.from_numpy, inputs)))), expected, 1e-9)
        both += bool(regions(net)) and any(choice.mode == "forward" for choice in choices)
        if seed % 4 == 0:
            assert_close(programs.run_compiled(program, *inputs), expected, 1e-9)
        if seed % 8 == 1:
            with choosing("reverse"):
                assert_close(programs.run(program, *inputs), expected, 1e-9)
    assert both >= count / 2
