"""A loaded program does what the code that it was saved from does eagerly."""

import collections
import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import proa
from proa import jit, nn
from proa.jit import InputSpec
from tests.saving.programs import (
    HERE,
    RELEASED_OPS,
    Clipped,
    Everything,
    assert_close,
    loaded,
    reloaded,
    saved,
    signatures,
)

ROWS = [InputSpec([None, 3])]
VECTOR = InputSpec([None])


@pytest.fixture(autouse=True)
def seeded():
    proa.manual_seed(0)


def small_model():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 2))


def assert_same_state(actual, expected):
    assert list(actual.state_dict()) == list(expected.state_dict())
    for key, value in expected.state_dict().items():
        assert_close(actual.state_dict()[key], value)


def assert_acts_as_everything(module):
    model = Everything()
    assert module.second.weight is module.first.weight
    for rows, training in [(5, True), (2, False), (7, True)]:
        x, options = proa.randn(rows, 3), {"floor": proa.tensor(-0.1), "scale": 0.5}
        found = []
        for version in (module, model):
            result, noise = version.train(training)(x.clone(), options)
            loss = result["kept"].sum() + result["slope"].square().sum()
            gradients = proa.autograd.grad(loss, list(version.parameters()))
            found.append([result["kept"], result["slope"], noise, *gradients, result["turns"]])
        assert found[0].pop() == found[1].pop()
        for actual, expected in zip(*found, strict=True):
            np.testing.assert_allclose(actual.detach(), expected.detach(), 1e-3, 1e-4)
        assert_same_state(module, model)


def test_each_part_of_a_program_comes_back():
    assert_acts_as_everything(reloaded(Everything(), Everything.SPEC))


def test_a_file_of_version_1_still_loads():
    assert_acts_as_everything(jit.load(HERE / "version_1.proa", backends=("cpu",)))


def test_no_op_that_files_may_name_has_changed():
    now = signatures()
    released = RELEASED_OPS.read_text().splitlines()
    changed = [line for line in released if now.get(line.partition("(")[0]) != line]
    assert not changed, "saved programs name these ops; see 'Changing an op' in CONTRIBUTING.md"


def test_it_runs_in_a_process_without_the_source(tmp_path):
    jit.save(Everything().eval(), tmp_path / "model.proa", Everything.SPEC)
    code = (
        "import proa; x = proa.arange(12.0).view(4, 3).cos();"
        "result, _ = proa.jit.load('model.proa')(x, {'floor': proa.tensor(0.0), 'scale': 0.5});"
        "print(*result['kept'].tolist())"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    x, options = proa.arange(12.0).view(4, 3).cos(), {"floor": proa.tensor(0.0), "scale": 0.5}
    expected = Everything().eval()(x, options)[0]["kept"]
    assert_close(proa.tensor([float(word) for word in run.stdout.split()]), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_training_goes_on_with_buffers_and_dropout(compiled):
    model = small_model()
    module = reloaded(model.eval(), ROWS)
    assert not module.training
    batches = [proa.randn(rows, 3) for rows in (4, 6, 4)]
    for version in (model, module):
        optimizer = proa.optim.SGD(version.parameters(), 0.1)

        def step(x, version=version, optimizer=optimizer):
            optimizer.zero_grad()
            version(x).square().mean().backward()
            optimizer.step()

        if compiled and version is module:
            step = proa.compile(step, backends=("cpu",), fullgraph=True)
        proa.manual_seed(1)
        for training in (True, False):
            version.train(training)
            for x in batches:
                step(x)
    assert_same_state(module, model)
    for again in (reloaded(module), reloaded(module, ROWS), pickle.loads(pickle.dumps(module))):
        assert_same_state(again, model)
        assert_close(again(batches[0]), model(batches[0]))


def test_a_compiled_function_tells_loaded_modules_apart():
    call = proa.compile(lambda f, x: f(x), backends=("cpu",), fullgraph=True)
    x = proa.randn(3)
    for function in (proa.sin, proa.cos):
        assert_close(call(reloaded(lambda x, f=function: f(x), [VECTOR]), x), function(x))


def test_two_calls_in_one_program_have_sizes_of_their_own():
    positive = reloaded(lambda x: x[x > 0], [VECTOR])

    def both(x):
        return proa.cat([positive(x) * 2, positive(-x)])

    x = proa.tensor([1.0, -2.0, 3.0, 4.0])
    for version in (proa.compile(both, fullgraph=True), reloaded(both, [VECTOR])):
        assert version(x).tolist() == [2, 6, 8, 2]


def test_it_is_mapped_and_called_with_other_weights():
    model = nn.Linear(3, 2)
    module, x = reloaded(model, ROWS), proa.randn(5, 4, 3)
    assert_close(proa.func.vmap(module)(x), model(x))
    weights = {"weight": proa.ones(2, 3), "bias": proa.zeros(2)}
    assert_close(proa.func.functional_call(module, weights, x[0]), x[0] @ proa.ones(3, 2))
    twin = copy.deepcopy(module)
    twin.load_state_dict(weights)
    assert_close(twin(x[0]), x[0] @ proa.ones(3, 2))
    assert_close(module(x[0]), model(x[0]))


def test_gradients_reach_what_did_not_require_them_when_saved():
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(proa.tensor(3.0), requires_grad=False)

        def forward(self, x):
            y = x * self.scale
            return Clipped.apply(y) if y.sum() > 0 else y

    model = Frozen()
    module = reloaded(model, [VECTOR])
    assert not module.scale.requires_grad and not model.scale.requires_grad
    x = proa.ones(2, requires_grad=True)
    module.requires_grad_()(x).sum().backward()
    assert (x.grad.tolist(), module.scale.grad.item()) == ([0.75, 0.75], 0.5)


def test_a_backward_that_never_ends_or_is_missing_fails_only_when_needed():
    class Doubled(proa.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * Doubled.apply(*ctx.saved_tensors)

    class OneWay(proa.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x + 1

    x = proa.zeros(1, requires_grad=True)
    y = reloaded(lambda x: Doubled.apply(x), [VECTOR])(x)
    for order in (1, 2, 3):
        (y,) = proa.autograd.grad(y.sum(), x, create_graph=True)
        assert y.item() == 2**order
    with pytest.raises(RuntimeError, match="saved up to order 4"):
        for _ in range(2):
            (y,) = proa.autograd.grad(y.sum(), x, create_graph=True)
    y = reloaded(lambda x: OneWay.apply(x), [VECTOR])(x)
    with pytest.raises(RuntimeError, match=r"no gradient through .*OneWay"):
        y.backward()


def test_an_inner_gradient_never_loses_a_term():
    module = reloaded(
        lambda u, x: proa.autograd.grad((u * x).sum(), x, create_graph=True)[0], [VECTOR, VECTOR]
    )
    x = proa.tensor([3.0], requires_grad=True)
    whole = proa.compile(lambda x: module(x * x, x), fullgraph=True)
    assert whole(x).item() == 27
    for version in (module, proa.compile(module, fullgraph=True)):
        assert version(proa.tensor([9.0]), x).item() == 9
        with pytest.raises(jit.CaptureError, match="pass through"):
            version(x * x, x)


def test_an_argument_is_written_to():
    def add_into(total, x):
        total += x * 2

    module = reloaded(add_into, [VECTOR, VECTOR])
    total, x = proa.ones(2), proa.ones(2, requires_grad=True)
    assert module(total, x) is None
    assert total.tolist() == [3, 3]
    assert proa.autograd.grad(total.sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="without a gradient by 'total'"):
        module(total, x)
    with pytest.raises(ValueError, match="shares memory"):
        module(x.detach(), x.detach())


def test_an_assertion_is_kept():
    def root(x):
        assert x.min() >= 0, "negative"
        return x.sqrt()

    module = reloaded(root, [VECTOR])
    assert module(proa.tensor([4.0])).item() == 2
    for version in (module, reloaded(lambda x: module(x) + 1, [VECTOR])):
        with pytest.raises(ValueError, match=r"condition .* fails.*\n.* in root"):
            version(proa.tensor([-1.0]))


@dataclasses.dataclass
class Batch:
    points: proa.Tensor
    weight: float


def test_nests_and_constants():
    Pair = collections.namedtuple("Pair", "low high")

    def function(batch, others, mode="sum"):
        x = batch.points * batch.weight + others[0]
        return [Pair(x.min(), x.max()), Batch(x, float("inf")), None, mode, x.shape]

    module = reloaded(function, {"batch": Batch(VECTOR, 2.0), "others": [VECTOR], "mode": "max"})
    x = proa.tensor([1.0, 2.0])
    pair, batch, *rest = module(batch=Batch(x, 2.0), others=(x,))
    assert (pair.low.item(), pair.high.item(), batch.points.tolist()) == (3, 6, [3, 6])
    assert (batch.weight, rest) == (float("inf"), [None, "max", (2,)])
    for arguments, error, message in [
        ({"batch": Batch(x, 3.0), "others": [x]}, ValueError, r"saved for batch\['weight'\]=2.0"),
        ({"batch": Batch(x, 2.0), "others": []}, TypeError, "others must be a list or tuple of 1"),
        ({"batch": Batch(x, 2.0)}, TypeError, "others is missing"),
        ({"batch": Batch(x.double(), 2.0), "others": [x]}, TypeError, "must be float32"),
        ({"batch": Batch(x[None], 2.0), "others": [x]}, ValueError, "must have 1 dimensions"),
    ]:
        with pytest.raises(error, match=message):
            module(**arguments)


@pytest.mark.parametrize(
    "wrap", [proa.compile, jit.script, lambda m: jit.trace(m, proa.ones(2, 3))]
)
def test_what_has_seen_inputs_needs_no_spec(wrap):
    model = small_model().eval()
    wrapped = wrap(model)
    wrapped(proa.ones(2, 3))
    x = proa.randn(5, 3)
    assert_close(reloaded(wrapped)(x), model(x))


def test_a_size_that_python_needs_stays_as_it_was_seen():
    function = proa.compile(lambda x, y: sum(x.unbind()) + y.sum(), backends=("cpu",))
    for length in (2, 3):
        function(proa.ones(2), y=proa.ones(length))
    module = reloaded(function)
    assert module(proa.ones(2), y=proa.ones(5)).item() == 7
    with pytest.raises(ValueError, match=r"must have shape \(2,\)"):
        module(proa.ones(3), y=proa.ones(5))


def test_a_mode_that_cannot_be_saved_says_why():
    class Chatty(nn.Module):
        def forward(self, x):
            if self.training:
                print(x)
            return x + 1

    module = reloaded(Chatty().eval(), [VECTOR])
    with pytest.raises(RuntimeError, match=r"not saved for train\(\).*print"):
        module.train()(proa.ones(1))
    with pytest.raises(jit.CaptureError, match="print"):
        saved(Chatty(), [VECTOR])


def test_what_cannot_be_saved_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "model.proa").write_bytes(b"earlier")
    for arguments, message in [
        ((3, path), "a function or a Module"),
        ((nn.Linear(3, 2), path), "input_spec is needed"),
        ((lambda x, y: x, path, [VECTOR, object()]), "cannot take or give a object"),
        ((lambda x: x, path, VECTOR), "a list or dict"),
    ]:
        with pytest.raises(TypeError, match=message):
            jit.save(*arguments)
    assert path.read_bytes() == b"earlier"


def test_sizes_do_not_grow_with_each_saving():
    def shifted(x):
        for _ in range(6):
            x = x[1:] - x[:-1]
        return x[-3:], x[::2]

    data = saved(shifted, [VECTOR])
    again = saved(loaded(saved(loaded(data), [VECTOR])), [VECTOR])
    assert len(again) < 2 * len(data)
    x = proa.randn(12)
    for actual, expected in zip(loaded(again)(x), shifted(x), strict=True):
        assert_close(actual, expected)


def test_the_runtime_takes_weights_for_constants(tmp_path):
    model = small_model().eval()
    jit.save(lambda x: {"scores": model(x)}, tmp_path / "model.proa", ROWS)
    network, x = proa.runtime.load(tmp_path / "model.proa"), proa.randn(5, 3)
    assert network.input_names == ("x",)
    assert_close(network.run({"x": x.numpy()})["scores"], model(x))


def test_the_runtime_keeps_what_a_run_changes(tmp_path):
    total = proa.zeros(())
    jit.save(lambda x: total.add_(x.sum()) + proa.rand(()), tmp_path / "sum.proa", [VECTOR])
    network = proa.runtime.load(tmp_path / "sum.proa", ("cpu",))
    first, second = (network.run({"x": [1.0, 2.0]})["output_0"].item() for _ in range(2))
    assert (int(first), int(second)) == (3, 6) and first % 1 != pytest.approx(second % 1)
