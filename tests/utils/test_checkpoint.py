import gc

import pytest

import proa
from proa import _C, nn
from proa.autograd import grad
from proa.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def called(function, *args):
    return function(*args)


def derivatives(wrap, compile=lambda f: f):
    """Three orders through dropout, an inner gradient, a nested segment and hooked parameters."""
    proa.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 3)).double()
    net[0].weight.register_hook(lambda g: 2 * g)

    def block(x):
        y = wrap(net, x).sin()
        return y + grad(y.sum(), x, create_graph=True)[0]

    @compile
    def run(x):
        y = wrap(block, x.cos()) * proa.rand(3)
        (slope,) = grad(y.sum(), x, create_graph=True)
        slope.square().sum().backward()
        return y.detach(), slope.detach()

    x = proa.randn(4, 3, dtype=proa.float64, requires_grad=True)
    return [*run(x), x.grad, *(p.grad for p in net.parameters()), proa.rand(2)]


def assert_as_plain(found):
    """Up to the order in which a parameter's shares are summed."""
    for a, b in zip(found, derivatives(called), strict=True):
        assert proa.allclose(a, b, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("reentrant", [False, True])
def test_values_and_draws_are_those_of_the_plain_call(reentrant):
    found = derivatives(lambda f, x: checkpoint(f, x, use_reentrant=reentrant))
    assert_as_plain(found)


def test_compiled():
    found = derivatives(checkpoint, proa.compile(backends=("cpu",), fullgraph=True))
    assert_as_plain(found)


def test_memory_is_saved_in_both_passes():
    net, x = nn.Sequential(*[nn.Tanh() for _ in range(36)]), proa.randn(2**14, requires_grad=True)

    def peak(run):
        gc.collect()
        start, seen = _C.memory_stats()[0], []

        def note(*_):
            seen.append(_C.memory_stats()[0] - start)

        handles = [layer.register_forward_hook(note) for layer in net]
        (slope,) = grad(run().sum(), x)
        for handle in handles:
            handle.remove()
        return max(seen) / (4 * x.numel()), slope

    plain, expected = peak(lambda: net(x))
    saving, found = peak(lambda: checkpoint_sequential(net, 6, x))
    assert plain >= 36 and saving <= 15 and proa.equal(found, expected)


def test_a_function_that_would_not_repeat_itself_is_an_error():
    w, x = proa.ones(3, requires_grad=True), proa.ones(3, requires_grad=True) * 2
    for changed, message in ((w, "written 1 times"), (x, "an argument was modified")):
        y = checkpoint(lambda x: x * w, x)
        with proa.no_grad():
            changed.add_(1)
        with pytest.raises(CheckpointError, match=message):
            y.sum().backward()
    steps = iter([proa.exp, lambda x: x.exp().exp()])
    with pytest.raises(CheckpointError, match="saved 1 tensors at first, but 2"):
        checkpoint(lambda x: next(steps)(x), w).sum().backward()
