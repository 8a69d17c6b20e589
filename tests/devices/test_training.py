"""Loops on a device follow the CPU, stop compiling, and leave their state there."""

import copy
import io

import numpy as np
import pytest

import proa
from proa import func, nn, optim
from proa._capture.devices import Link
from proa.autograd import grad
from proa.nn import functional as F
from tests.devices.conftest import on_devices
from tests.pytorch_twins import flattened

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, proa.compile], ids=["lazy", "compiled"])


def assert_follows_the_cpu(run, device, tolerance=1e-5):
    """`run` puts its tensors on the device that it is given, and all that it returns is there."""
    results = []
    for place in (device, "cpu"):
        proa.manual_seed(0)
        results.append(flattened(run(place)))
    for found, expected in zip(*results, strict=True):
        assert found.device == proa.device(device)
        np.testing.assert_allclose(
            found.numpy(force=True), expected.numpy(force=True), tolerance, tolerance
        )


class Trainer:
    def __init__(self, device, wrap, make_optimizer=lambda x: optim.AdamW(x, 0.05)):
        layers = nn.Linear(3, 8), nn.LayerNorm(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 4)
        self.net = net = nn.Sequential(*layers).to(device)
        self.optimizer = optimizer = make_optimizer(net.parameters())
        self.scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        self.x, self.y = proa.randn(200, 3).to(device), proa.randn(200, 4).to(device)
        self.log, self.count = proa.zeros(40, device=device), 0

        def step(x, y):
            optimizer.zero_grad()
            loss = F.mse_loss(net(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            return loss.detach()

        self.step = wrap(step)

    def train(self, steps):
        for _ in range(steps):
            rows = slice(5 * self.count, 5 * self.count + 5)
            self.log[self.count] = self.step(self.x[rows], self.y[rows])
            self.scheduler.step()
            self.count += 1
        return self.log, list(self.net.parameters())


@on_devices()
@both_modes
def test_training(wrap, device):
    assert_follows_the_cpu(lambda place: Trainer(place, wrap).train(5), device, 1e-4)


@both_modes
def test_a_steady_loop_neither_compiles_nor_fetches(wrap, backend):
    trainer = Trainer("pretend", wrap)
    trainer.train(5)
    compiled, handles = backend.stages_made, []
    backend.log.clear()
    trainer.train(10)
    assert backend.stages_made == compiled and "download" not in backend.log
    assert len(backend.log) <= 4 * 10  # the generator's state, the offsets and the learning rate
    for _ in range(2):
        trainer.train(1)
        weight = trainer.net[0].weight
        proa._C.run_on_device(lambda x: handles.extend(x) or [], weight._device, [weight], [])
    assert handles[0].tensor.data_ptr() == handles[1].tensor.data_ptr()


OPTIMIZERS = [
    x
    for x in vars(optim).values()
    if isinstance(x, type) and x not in (optim.Optimizer, optim.LBFGS)
]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_optimizers_keep_their_state_on_the_device(kind):
    def run(device):
        weight = nn.Parameter(proa.randn(3, 2).to(device))
        options = {"momentum": 0.9, "dampening": 0.1} if kind is optim.SGD else {}
        optimizer = kind([weight], 0.1, **options)
        for _ in range(2):
            weight.sin().sum().backward()
            optimizer.step()
            proa.save(optimizer.state_dict(), stream := io.BytesIO())
            optimizer.load_state_dict(proa.load(io.BytesIO(stream.getvalue()), "cpu"))
        return weight, list(optimizer.state[weight].values())

    assert_follows_the_cpu(run, "pretend")


def fit_by_lbfgs(device, wrap):
    net, x = nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 1)).double().to(device), None
    x = proa.linspace(-2, 2, 20, dtype=proa.float64, device=device)[:, None]
    optimizer = optim.LBFGS(
        net.parameters(), max_iter=5, history_size=12, line_search_fn="strong_wolfe"
    )

    def closure():
        optimizer.zero_grad()
        (loss := (net(x) - x.sin()).square().mean()).backward()
        return loss

    closure = wrap(closure)
    return lambda: optimizer.step(closure)


@on_devices()
@both_modes
def test_lbfgs(wrap, device):
    def run(place):
        step = fit_by_lbfgs(place, wrap)
        return [step() for _ in range(4)]

    assert_follows_the_cpu(run, device, 1e-8)


@both_modes
def test_lbfgs_stops_compiling(wrap, backend):
    proa.manual_seed(0)
    step = fit_by_lbfgs("pretend", wrap)
    [step() for _ in range(5)]
    compiled = backend.stages_made
    [step() for _ in range(5)]
    assert backend.stages_made == compiled


def test_a_loop_that_never_reads_is_cut_into_like_pieces(backend):
    x, before = proa.zeros(300, device="pretend"), backend.stages_made
    for _ in range(2400):
        x = (x + 3).abs() - 2
    assert x[0].item() == 2400 and backend.stages_made - before <= 4


def test_reads_along_a_growing_graph_do_not_repeat_it(backend):
    weight = proa.full((300,), 0.5, device="pretend", requires_grad=True)
    state, counts = weight, []
    for _ in range(12):
        state = (state * weight).tanh()
        state.sum().item()
        counts.append(backend.stages_made)
    assert counts[-1] == counts[5]


@pytest.mark.parametrize("create_graph", [False, True])
def test_points_that_came_from_the_cpu(create_graph, monkeypatch):
    def run(device):
        net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
        leaves = x, t, rate = [
            proa.rand(shape, requires_grad=True) for shape in [(9, 1), (9, 1), ()]
        ]
        x, t = x.to(device, copy=True), (t * x).to(device)
        for _ in range(2):
            (slope,) = grad(net(proa.cat([x, t], 1)).sum(), x, create_graph=True)
            (slope * rate).square().sum().backward(retain_graph=True, create_graph=create_graph)
        assert all(leaf.grad.is_cpu for leaf in leaves)
        higher = grad(leaves[0].grad.sum(), rate) if create_graph else ()
        return [y.to(device) for y in (*(leaf.grad for leaf in leaves), *higher)], net[
            0
        ].weight.grad

    loaded, load = [], Link.load
    monkeypatch.setattr(
        Link, "load", lambda link, x: loaded.append([op.type for op in x.ops]) or load(link, x)
    )
    assert_follows_the_cpu(run, "pretend")
    assert loaded[0].count("grad") == 2  # so the compiler may take both forwards


def recurrent(device):
    net = nn.LSTM(2, 4, 2, proj_size=3, bias=False, bidirectional=True).to(device)
    packed = nn.utils.rnn.pack_sequence([proa.randn(n, 2) for n in (2, 3)], False).to(device)
    output, state = net(packed)
    padded, lengths = nn.utils.rnn.pad_packed_sequence(output)
    assert lengths.is_cpu and output.batch_sizes.is_cpu
    again = nn.utils.rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False).data
    return padded, state, again, nn.GRUCell(6, 2).to(device)(again)


def transformer(device):
    net = nn.Transformer(4, 2, 1, 1, 4, 0.1).to(device)
    x, mask = proa.randn(3, 2, 4).to(device), net.generate_square_subsequent_mask(3, device)
    return grad(net(x, x, tgt_mask=mask).sin().sum(), net.encoder.layers[0].linear1.weight)


def initialisers(device):
    weights = [proa.empty(4, 3, device=device) for _ in range(4)]
    fills = (
        nn.init.eye_,
        nn.init.orthogonal_,
        nn.init.trunc_normal_,
        lambda x: nn.init.sparse_(x, 0.5),
    )
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2, device=device))
    return [fill(x) for fill, x in zip(fills, weights, strict=True)], layer(weights[1])


def transforms(device):
    x = proa.randn(3, 2).to(device)

    def f(x):
        return (x.sin() * x.flip(0)).cumsum(0) + proa.tensor([1.0, 2.0], device=x.device)

    mapped = func.vmap(func.grad(lambda x: F.dropout(f(x)).sum()), randomness="different")(x)
    branched = func.vmap(lambda x: proa.static.cond(x.sum() > 0, lambda: x.sin(), lambda: x.cos()))(
        x
    )
    jacobians = func.jacrev(f)(x[0]), func.jacfwd(f)(x[0]), func.jacrev(f, chunk_size=1)(x[0])
    hessian = proa.autograd.functional.hessian(lambda x: f(x).sum(), x[0])
    return mapped, branched, jacobians, hessian, func.jvp(f, (x[0],), (x[1],))


def shapes_from_data(device):
    x = proa.randn(4, 3).to(device).requires_grad_()
    return x[x > 0], (x > 0).nonzero(), x.round().unique(), grad(x[x[:, 0] > 0].sum(), x)


def averaged(device):
    net = nn.Linear(2, 2).to(device)
    average = optim.swa_utils.AveragedModel(net)
    for _ in range(2):
        net.weight.data += 1
        average.update_parameters(net)
    return list(copy.deepcopy(average).parameters())


@on_devices()
@pytest.mark.parametrize(
    "run", [recurrent, transformer, initialisers, transforms, shapes_from_data, averaged]
)
def test_the_library_finds_the_device_by_itself(run, device):
    assert_follows_the_cpu(run, device, 1e-4)


def test_the_gradient_checks():
    x = proa.rand(2, dtype=proa.float64, device="pretend", requires_grad=True)
    assert proa.autograd.gradgradcheck(lambda x: x.sin() * x, x)


def test_clipping_a_model_that_spans_devices():
    weights = [nn.Parameter(proa.ones(1, device=x)) for x in ("pretend", "cpu", "second")]
    sum(size * x.cpu() for size, x in zip((1, 2, 2), weights, strict=True)).backward()
    assert nn.utils.clip_grad_norm_(weights, 1.5).item() == 3
    assert [x.grad.item() for x in weights] == pytest.approx([0.5, 1, 1])


def test_state_that_a_move_left_behind():
    net = nn.Linear(2, 1)
    optimizer = optim.SGD(net.parameters(), 0.1, 0.9)
    net(proa.ones(2)).backward()
    optimizer.step()
    net.to("pretend")
    with pytest.raises(RuntimeError, match=r"momentum_buffer is on cpu.*load_state_dict"):
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
