"""Lazy code gives eager's values, aliasing and side effects, whether it is compiled or not."""

import copy
import pickle

import numpy as np
import pytest

import proa
from proa import nn
from proa.autograd import Function, grad
from proa.nn import functional as F
from proa.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error")

CASES = []


def case(function):
    CASES.append(pytest.param(function, id=function.__name__))


def network():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))


def points():
    return proa.rand(150, 2, requires_grad=True)


def slope(y, x):
    return grad(y, x, proa.ones_like(y), create_graph=True)[0]


def gradients(net):
    return [parameter.grad for parameter in net.parameters()]


@case
def nested_derivatives():
    net = network()
    x, t = (proa.rand(150, 1, requires_grad=True) for _ in range(2))
    u = net(proa.cat([x, t], 1))
    u_x = slope(u, x)
    loss = (slope(u, t) + u * u_x - slope(u_x, x)).square().mean()
    loss.backward()
    return loss, u_x, x.grad, gradients(net)


@case
def a_read_between_forward_and_backward():
    net, x = network(), points()
    loss = slope(net(x), x).square().mean()
    read = loss.item()
    loss.backward(retain_graph=True)
    first = [g.clone() for g in gradients(net) if g is not None]
    proa.lazy.sync()
    loss.backward()
    return read, first, gradients(net)


@case
def reads_that_are_usually_followed_by_backward():
    net, x, results = network(), points(), []
    for odd in ("scaled", "rewritten", "hooked", "none"):
        for habit in ("plain", "plain", odd):
            net.zero_grad()
            loss = (slope(net(x), x).square() + net(x)).mean()
            results.append(loss.item())
            if habit == "rewritten":
                net[2].weight.data += 1
            if habit == "hooked":
                loss.register_hook(lambda g: -g)
            if habit != "none":
                loss.backward(proa.full((), 3.0) if habit == "scaled" else None)
            results.append(gradients(net))
    return results


@case
def updates_of_weights_that_a_graph_still_needs():
    weight, x = proa.rand(60, 60, requires_grad=True), proa.rand(5, 60)
    losses = []
    for _ in range(3):
        losses.append((x @ (weight + 1)).sin().square().sum())
        weight.data.mul_(weight.data.cos()).add_(1)
        proa.lazy.sync()
    return [grad(loss, weight) for loss in losses], weight


@case
def equal_values_keep_their_own_gradients():
    z = proa.full((300,), 3.0, requires_grad=True)
    a, b = 2 * z, 2 * z
    return grad((a * b).sum(), [a, z])


@case
def a_gradient_by_a_gradient():
    x = points()
    a = x.sin()
    by_a, by_x = grad((a**3).sum(), [a, x], create_graph=True)
    return grad(by_x.square().sum(), [by_a, x])


@case
def a_gradient_that_is_its_seed():
    x, y, seed = points(), points(), points()
    by_x, by_y = grad(x + y, [x, y], seed, create_graph=True)
    (transposed,) = grad(x.T, x, seed.T * 2, create_graph=True)
    return by_x is seed, grad((by_x * by_y * transposed).sum(), seed)


@case
def leaves_that_share_memory():
    x = points()
    y = x.detach().requires_grad_()
    return grad((x.sin() * y * y).sum(), [x, y])


@case
def weights_changed_through_data_before_backward():
    net, x = network(), points()
    loss = slope(net(x), x).square().sum()
    net[2].weight.data.mul_(3)
    net[0].weight.data = net[0].weight.data + 1
    loss.backward()
    return loss, x.grad, gradients(net)


@case
def a_leaf_changed_between_two_uses():
    x = points()
    first = (x + 1).exp()
    with proa.no_grad():
        x *= 2
        kept = first.detach().clone()
    second = x.sin() + 1
    with proa.no_grad():
        second += 5
    (first * second.square()).sum().backward()
    return x.grad, kept


@case
def points_rewritten_through_numpy():
    array = np.linspace(0, 1, 300).reshape(150, 2)
    net, x = network(), proa.from_numpy(array).requires_grad_()
    before = net(x)
    array *= 2
    after = net(x)
    array += 1
    (before * after).sum().backward()
    return before, after, gradients(net)


@case
def numpy_sees_writes_at_once():
    x = proa.rand(400)
    earlier = x.sin().cos() * 2
    array = x.numpy()
    array[0] = 7
    x.mul_(x.exp() + 1)
    seen = array.copy()
    array[1] = 8
    return earlier, seen, x


@case
def writes_through_views():
    base = proa.rand(20, 30)
    before = base.exp()
    row, column = base[3], base.T[4]
    row += 1
    column *= row[:20].sin()
    base[::3, 1::4] = -base[::3, 1::4].cos()
    base.view(-1)[::31].zero_()
    base.T.add_(base.T.exp())
    return before, base * 2, row, column, base[1::2, ::7].sum(0)


@case
def scatters_in_place():
    table, results = proa.rand(100, 8), []
    for _ in range(2):
        rows = proa.randint(0, 100, (40,))
        before = table.sin()
        table[rows] = before[:40].cos()
        table.T[2].index_add_(0, rows, table[rows, 3].exp())
        table.scatter_(0, rows[:8].view(1, 8), table[:1])
        results += [before, table * 2]
    return results, table


@case
def a_factorisation_that_is_tried_again():
    x, refused = proa.randn(20, 3, requires_grad=True), []
    for jitter in (-1, -0.5, 1):
        try:
            factor = proa.linalg.cholesky(x @ x.T + jitter * proa.eye(20))
        except proa.linalg.LinAlgError:
            refused.append(jitter)
    return refused, factor, grad(slope(factor.sin(), x).square().sum(), x)


@case
def single_numbers_changed_while_work_waits():
    x, scale, results = proa.rand(400), proa.ones(()), []
    scale.item()
    for _ in range(3):
        results.append((x * scale).sin().exp())
        scale += 1
    return results, scale


@case
def recurrent_state_carried_between_steps():
    net, x, state = nn.LSTM(3, 8), proa.randn(3, 4, 10, 3), None
    optimizer = proa.optim.Adam(net.parameters(), 0.1)
    for part in x:
        optimizer.zero_grad()
        y, state = net(part, state and tuple(s.detach() for s in state))
        y.square().sum().backward()
        optimizer.step()
    return state, gradients(net), list(net.parameters())


@case
def gradients_changed_before_they_are_read():
    net, x = nn.Linear(30, 30), proa.rand(20, 30)
    net(x).tanh().sum().backward()
    proa.lazy.sync()
    net.weight.grad[3] *= 2
    net.bias.grad.numpy()[0] = 7
    net(x).sin().sum().backward()
    return gradients(net)


@case
def tracked_writes():
    x = points()
    y = x * 2
    y[:, 0] *= x[:, 1]
    y.relu_()
    return y, grad(slope(y.square(), x).square().sum(), x)


@case
def hooks_and_retained_gradients():
    net, x, seen = network(), points(), []
    hidden = net[0](x)
    hidden.retain_grad()
    hidden.register_hook(lambda g: seen.append(g.sum().item()) or g * 2)
    net[0].weight.register_hook(lambda g: g.clamp(-0.1, 0.1))
    net[1:](hidden).square().sum().backward()
    return seen, hidden.grad, gradients(net)


@case
def a_custom_function():
    class WrongOnPurpose(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].cos()

    x = points()
    first = slope(WrongOnPurpose.apply(x * 3).sin(), x)
    return first, grad(first.sum(), x)


@case
def checkpointing():
    net, x = network(), points()
    checkpoint(lambda x: F.dropout(net(x)), x, use_reentrant=False).square().sum().backward()
    return gradients(net)


@case
def dropout_in_three_steps():
    x, results = points(), []
    for _ in range(3):
        y = F.dropout(x * x)
        results += [y.sum().item(), *grad(y.sum(), x)]
    return results, proa.get_rng_state()


@case
def sizes_and_branches_from_data():
    x = points()
    y = x.exp() * 2
    kept = y[: int((y > 3).sum()) // 2]
    (kept.sum() if kept.mean() > 0 else y.sum()).backward()
    return kept, x.grad


@case
def training_with_a_schedule():
    net, x, log = network(), proa.rand(600, 2), proa.zeros(6)
    optimizer = proa.optim.AdamW(net.parameters(), 0.1)
    scheduler = proa.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for step in range(6):
        optimizer.zero_grad(set_to_none=step % 2)
        batch = x[100 * step : 100 * (step + 1)]
        loss = (net(batch) - proa.full((100, 1), step / 7)).square().mean() * (step + 1)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        log[step] = loss.detach()
        optimizer.step()
        scheduler.step()
    return log, list(net.parameters())


@case
def copies_and_pickles():
    x = proa.rand(400).exp() + 1
    deep, pickled = copy.deepcopy(x), pickle.loads(pickle.dumps(x * 2))
    x += 1
    deep *= 3
    return x, deep, pickled, repr(x[:3] * 2), x[:2].tolist()


@case
def a_compiled_function_in_between():
    def update(x, y):
        x += y
        return x.sin()

    x = proa.rand(400).exp()
    old = x * 2
    return old, proa.compile(update, backends=("cpu",))(x, x.cos()) + x, x


@case
def empty_tensors_and_attention():
    x = proa.rand(2, 3, 10, 8, requires_grad=True)
    y = F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True)
    nothing = y[..., :0].exp()
    (y.square().sum() + (nothing @ nothing.mT).sum()).backward()
    return nothing, x.grad


@case
def every_kind_of_number():
    x = proa.arange(300) - 150
    return [(x // -7, x % 7, (x / 0).isnan(), (x * n + 1 > True) | False) for n in (2, 3, 2.5)]


@pytest.mark.parametrize("function", CASES)
def test_case(function, same_as_eager):
    same_as_eager(function)


def test_history_comes_in_and_goes_out(lazily):
    def run(scope):
        proa.manual_seed(0)
        net, x = network().double(), points().detach().double().requires_grad_()
        u = net(x)
        with scope():
            inner = slope(u * x, x)
            hidden = net(x).exp() * inner
        hidden.square().sum().backward()
        return [t.detach().numpy() for t in (inner, x.grad, *gradients(net))]

    for actual, expected in zip(run(lazily), run(proa.enable_grad), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


def random_view(random, tensor):
    for _ in range(random.integers(3)):
        dim = int(random.integers(tensor.ndim))
        size = tensor.shape[dim]
        start, step = int(random.integers(size // 3 + 1)), int(random.integers(1, 3))
        tensor = [
            tensor.transpose(dim, -1),
            tensor[(slice(None),) * dim + (slice(start, None, step),)],
            tensor.flatten(max(dim - 1, 0), dim),
            tensor.unsqueeze(dim),
        ][random.integers(4)]
    return tensor


def random_program(seed):
    random = np.random.default_rng(seed)
    leaf = proa.rand(6, 10, 12, requires_grad=True)
    tensors, reads = [leaf * 1, proa.rand(6, 10, 12)], []
    for _ in range(14):
        x, y = (random_view(random, tensors[i]) for i in random.integers(len(tensors), size=2))
        match random.integers(7):
            case 0 | 1:
                tensors.append((x + 1).sin() + y.mean())
            case 2:
                x.add_(y.mean(), alpha=float(random.random()))
            case 3:
                x.data.copy_(x.data.cos())
            case 4:
                reads.append(x.sum().item())
            case 5 if x.requires_grad:
                tensors.append(grad((x * 2).sin().sum(), leaf, create_graph=True)[0] * 1)
            case 6 if len(tensors) > 2:
                tensors.pop(random.integers(1, len(tensors)))
    sum(tensor.cos().sum() for tensor in tensors).backward()
    return tensors, reads, leaf.grad


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))]
)
def test_random_programs(seed, same_as_eager):
    same_as_eager(lambda: random_program(seed))
