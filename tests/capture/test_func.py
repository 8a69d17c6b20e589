"""`proa.func` against `torch.func`, eagerly and compiled."""

import numpy as np
import optree
import pytest
import torch

import proa
from proa import func, nn, static


def inputs(lib, *shapes):
    generator = np.random.default_rng(0)
    return [lib.from_numpy(np.asarray(generator.standard_normal(shape))) for shape in shapes]


def assert_same(ours, theirs):
    ours, our_tree = optree.tree_flatten(ours)
    theirs, their_tree = optree.tree_flatten(theirs)
    assert our_tree == their_tree
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.detach().numpy(), b.detach().numpy()
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11, strict=True)


def field(x, w):
    return (x @ w).tanh() * x.sum()


def energy(x, w):
    return field(x, w).square().sum()


def nested(pair, scale):
    return {"sum": pair["a"].sum() * pair["b"] * scale, "rest": (pair["a"].sin(),)}


def write_in_place(x):
    y = x.clone()
    y[0] = x[1] * y[2].sum()
    return y


# Each takes the library's `func`, x of (3,), w of (3, 2) and a batch of (4, 3).
COMPOSITIONS = {
    "grad": lambda f, x, w, xs: f.grad(energy, (0, 1))(x, w),
    "grad-aux": lambda f, x, w, xs: f.grad_and_value(lambda x: (energy(x, w), [x]), has_aux=True)(
        x
    ),
    "grad-grad": lambda f, x, w, xs: f.grad(lambda w: f.grad(energy)(x, w).square().sum())(w),
    "grad-closure": lambda f, x, w, xs: f.grad(
        lambda x: f.grad(lambda y: (x * y * y).sum())(x).sum()
    )(x),
    "grad-unused": lambda f, x, w, xs: f.grad(lambda x: w.sum())(x),
    "vjp": lambda f, x, w, xs: f.vjp(field, x, w)[1](w[0]),
    "vmap-vjp": lambda f, x, w, xs: f.vmap(f.vjp(field, x, w)[1])(w),
    "jvp": lambda f, x, w, xs: f.jvp(field, (x, w), (xs[0], w.cos())),
    "jvp-jvp": lambda f, x, w, xs: f.jvp(
        lambda x: f.jvp(lambda x: field(x, w), (x,), (x,))[1], (x,), (xs[1],)
    ),
    "jacrev": lambda f, x, w, xs: f.jacrev(field, (0, 1))(x, w),
    "jacrev-loop": lambda f, x, w, xs: f.jacrev(field, (0, 1), chunk_size=1)(x, w),
    "jacrev-chunks": lambda f, x, w, xs: f.jacrev(field, 1, chunk_size=3)(xs, w),
    "jacfwd": lambda f, x, w, xs: f.jacfwd(field, (1, 0))(x, w),
    "jacrev-nests": lambda f, x, w, xs: f.jacrev(nested)({"a": x, "b": w}, 2.0),
    "jacfwd-nests": lambda f, x, w, xs: f.jacfwd(nested)({"a": x, "b": w}, 2.0),
    "jacfwd-aux": lambda f, x, w, xs: f.jacfwd(lambda x: (field(x, w), x * 2), has_aux=True)(x),
    "jacrev-writes": lambda f, x, w, xs: f.jacrev(write_in_place)(x),
    "hessian": lambda f, x, w, xs: f.hessian(energy, (0, 1))(x, w),
    "per-example-grads": lambda f, x, w, xs: f.vmap(f.grad(energy, 1), (0, None))(xs, w),
    "vmap-hessian": lambda f, x, w, xs: f.vmap(f.hessian(lambda x: energy(x, w)))(xs),
    "grad-vmap-jacfwd": lambda f, x, w, xs: f.grad(
        lambda w: f.vmap(f.jacfwd(field), (0, None))(xs, w).square().sum()
    )(w),
    "vmap-vmap": lambda f, x, w, xs: f.vmap(lambda a: f.vmap(lambda b: a @ b, 1)(w), out_dims=1)(
        xs
    ),
    "vmap-nests": lambda f, x, w, xs: f.vmap(nested, ({"a": 1, "b": 0}, None), -1)(
        {"a": xs, "b": w}, 2
    ),
    "vmap-shared": lambda f, x, w, xs: f.vmap(lambda a: (a, w, w), out_dims=(0, 0, None))(xs),
    "vmap-chunks": lambda f, x, w, xs: f.vmap(field, (0, None), chunk_size=3)(xs, w),
}
SHAPES = (3,), (3, 2), (4, 3)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("name", COMPOSITIONS)
def test_compositions(name, mode):
    def ours(*args):
        return COMPOSITIONS[name](func, *args)

    results = (proa.compile(ours) if mode == "compiled" else ours)(*inputs(proa, *SHAPES))
    assert_same(results, COMPOSITIONS[name](torch.func, *inputs(torch, *SHAPES)))
    assert not any(result.requires_grad for result in optree.tree_leaves(results))


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_autograd_passes_through(name):
    def slopes(lib):
        leaves = [x.requires_grad_() for x in inputs(lib, *SHAPES)]
        results = optree.tree_leaves(COMPOSITIONS[name](lib.func, *leaves))
        total = sum(x.square().sum() for x in results) + leaves[0].sum()
        return lib.autograd.grad(total, leaves, materialize_grads=True)

    assert_same(slopes(proa), slopes(torch))


def test_transforms_of_a_compiled_function():
    x, w = inputs(proa, (3,), (3, 2))
    fast = proa.compile(energy)
    for transform in (func.grad, func.hessian, func.jacfwd):
        assert_same(transform(fast)(x, w), transform(energy)(x, w))


def test_vmap_over_an_open_size():
    (w,), (xs,) = inputs(proa, (3, 2)), inputs(proa, (5, 3))
    program = static.Program()
    with static.program_guard(program):
        slopes = func.vmap(func.grad(energy), (0, None))(static.data("x", [None, 3], w.dtype), w)
    (result,) = static.Executor().run(program, {"x": xs}, [slopes])
    assert_same(proa.from_numpy(result), proa.stack([func.grad(energy)(x, w) for x in xs]))


def test_vmap_keeps_the_promotion_of_0d_examples():
    narrow = proa.ones(2)
    assert func.vmap(lambda x: x * narrow)(proa.ones(3, dtype=proa.float64)).dtype is proa.float32


def test_vmap_randomness_and_writes():
    def draw(x):
        return x + proa.rand(2)

    zeros = proa.zeros(3, 2)
    with pytest.raises(RuntimeError, match="randomness="):
        func.vmap(draw)(zeros)
    assert len({tuple(row) for row in func.vmap(draw, randomness="same")(zeros).tolist()}) == 1
    draws = [func.vmap(draw, randomness="different")(zeros).tolist() for _ in range(2)]
    assert len({tuple(row) for row in draws[0] + draws[1]}) == 6
    func.vmap(lambda x, y: x.add_(y), (1, 0))(zeros, proa.tensor([1.0, 2.0]))
    assert zeros.tolist() == [[1, 2]] * 3
    with pytest.raises(RuntimeError, match="they all share"):
        func.vmap(lambda x: zeros.add_(x))(proa.ones(4))


def test_per_example_gradients_of_a_convnet():
    def gradients(lib, model):
        def loss(parameters, image):
            return lib.func.functional_call(model, parameters, image[None]).square().sum()

        shapes = {name: tuple(p.shape) for name, p in model.named_parameters()}
        *weights, images = inputs(lib, *shapes.values(), (3, 2, 5, 5))
        return lib.func.vmap(lib.func.grad(loss), (None, 0))(
            dict(zip(shapes, weights, strict=True)), images
        )

    def model(nn):
        return nn.Sequential(
            nn.Conv2d(2, 4, 3, groups=2), nn.Tanh(), nn.ConvTranspose2d(4, 1, 2, 2)
        )

    ours = model(nn)
    before = ours[0].weight
    assert_same(gradients(proa, ours), gradients(torch, model(torch.nn)))
    assert ours[0].weight is before


def test_functional_call_ties_and_checks():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    three, x = proa.full((1, 1), 3.0), proa.ones(1)
    assert func.functional_call(model, {"1.weight": three}, x, strict=True).item() == 9
    with pytest.raises(ValueError, match="tied"):
        func.functional_call(model, {"0.weight": three, "1.weight": three + 1}, x)
    with pytest.raises(ValueError, match="no parameter or buffer 'wieght'"):
        func.functional_call(model, {"wieght": three}, x)
    with pytest.raises(ValueError, match=r"0\.weight"):
        func.functional_call(model, {"1.weight": three}, x, tie_weights=False, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: func.grad(proa.sin)(x), "grad: the function must give a 0-d tensor"),
        (lambda x: func.grad(proa.sum, 1)(x), "argnums is 1"),
        (lambda x: func.grad(proa.sum)(x.long()), "floating point"),
        (lambda x: func.grad(proa.sum)(1.0), "must be Tensors"),
        (lambda x: func.grad(proa.sum, has_aux=True)(x), r"\(output, aux\)"),
        (lambda x: func.jvp(proa.sin, (x,), (x[0],)), "tangents must have"),
        (lambda x: func.vjp(proa.sin, x)[1]((x, x)), "cotangents"),
        (lambda x: func.vmap(proa.add)(x, x[:1]), r"one size, but have \[2, 1\]"),
        (lambda x: func.vmap(proa.sin, 2)(x), "in_dims has 2"),
        (lambda x: func.vmap(proa.add, (0,))(x, x), "does not match"),
        (lambda x: func.vmap(proa.add)(x, 1), "int has no dim"),
        (lambda x: func.vmap(proa.sin, None)(x), "no tensor to map over"),
        (lambda x: func.vmap(proa.sin, out_dims=None)(x), "differs between examples"),
        (lambda x: func.vmap(lambda row: row.sum().item())(x), r"item\(\) needs"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError), match=message):
        call(proa.ones(2, 3))


def test_functional_call_inside_compile(compiled):
    layer = proa.nn.Linear(1, 1)
    call = compiled(lambda w, x: proa.func.functional_call(layer, {"weight": w, "bias": w[0]}, x))
    assert [call(proa.full((1, 1), w), proa.ones(1)).item() for w in (1.0, 2.0)] == [2, 4]


def test_a_mapped_vjp_refuses_a_function_that_would_run_differently():
    x, factor = proa.ones(2), proa.ones(())
    _, scaled = proa.func.vjp(lambda x: x * (factor + 0), x)
    _, dropped = proa.func.vjp(proa.nn.functional.dropout, x)
    assert proa.func.vmap(scaled)(proa.eye(2))[0].equal(proa.eye(2))
    assert not scaled(proa.ones(2, requires_grad=True), create_graph=False)[0].requires_grad
    factor += 1
    for pull_back in (scaled, dropped):
        with pytest.raises(proa.jit.CaptureError, match="a second time"):
            proa.func.vmap(pull_back, randomness="same")(proa.eye(2))
