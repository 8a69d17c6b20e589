"""Exported models give in ONNX Runtime what the code gives eagerly."""

import errno
import io
import os

import numpy as np
import onnx
import onnxruntime
import optree
import pytest

import proa
from benchmarks.models import networks
from proa import nn
from proa.cli import _burgers
from proa.jit import InputSpec
from proa.nn import functional as F
from proa.onnx import TrainingMode, UnsupportedError, export
from proa.onnx._export import model as writer
from tests.test_model_examples import example

VECTOR = InputSpec([None])
NAN, INF = float("nan"), float("inf")


@pytest.fixture(autouse=True)
def seeded():
    proa.manual_seed(0)


def runner(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(
        None, {name: x.detach().numpy() for name, x in zip(names, inputs, strict=True)}
    )


def assert_agrees(function, specs, calls, tolerance=1e-4, again=False, **options):
    model = export(function, tuple(specs), **options)
    onnx.checker.check_model(model, full_check=True)
    runs = [runner(model)]
    if again:
        module = proa.onnx.load(model)
        runs.append(lambda *inputs: [x.detach() for x in optree.tree_leaves(module(*inputs))])
    for inputs in calls:
        results = optree.tree_leaves(function(*[x.clone() for x in inputs]))
        for run in runs:
            for found, result in zip(run(*inputs), results, strict=True):
                expected = proa.as_tensor(result).detach().numpy()
                scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
                np.testing.assert_allclose(
                    np.asarray(found), expected, tolerance, tolerance * scale, strict=True
                )
    return {node.op_type for node in model.graph.node}


def tracked(function):
    return lambda *inputs: function(*[x.requires_grad_() for x in inputs])


def burgers():
    model = _burgers.Solution()
    return lambda x, t: _burgers.residual(model, x, t)


def plate():
    names = example("plate")
    model, residual = names["Deflection"](), names["residual"]
    return tracked(lambda x, y: residual(model, x, y))


def flow():
    names = example("navier_stokes")
    model, residuals = names["Flow"](), names["residuals"]
    return tracked(lambda x, y, t: residuals(*model(x, y, t), 0.1, x, y, t))


def slopes(model):
    """The gradients by the input and by every parameter."""
    weights = list(model.eval().parameters())
    return tracked(lambda x: proa.autograd.grad(model(x).sin().sum(), [x, *weights]))


def from_example(name, maker, *arguments):
    return lambda: example(name)[maker](*arguments)


TOKENS = "tokens"
# For each model: how to make it, each input's shape after the batch, and ops that it must use.
MODELS = {
    "burgers": (burgers, [(1,)] * 2, {"Tanh"}),
    "convnet": (lambda: networks.convnet(proa), [(3, 32, 32)], {"BatchNormalization", "MaxPool"}),
    "unet": (lambda: networks.unet(proa), [(3, 8, 12)], {"ConvTranspose", "Resize"}),
    "gpt": (lambda: networks.gpt(proa, 16, 1), [TOKENS], {"LayerNormalization", "Softmax", "Gelu"}),
    "lstm": (lambda: networks.lstm(proa, 8), [TOKENS], {"LSTM"}),
}
MORE_MODELS = {
    "plate": (plate, [(1,)] * 2, set()),
    "flow": (flow, [(1,)] * 3, set()),
    "mlp": (lambda: networks.mlp(proa), [(784,)], {"Gemm", "Relu", "LogSoftmax"}),
    "generator": (lambda: networks.generator(proa), [(64, 1, 1)], {"ConvTranspose"}),
    "critic": (lambda: networks.critic(proa), [(3, 32, 32)], {"Conv", "LeakyRelu"}),
    "digits": (from_example("digits", "make_model"), [(1, 28, 28)], {"Conv"}),
    "gan generator": (from_example("gan", "make_generator"), [(64, 1, 1)], {"Sigmoid"}),
    "gan critic slopes": (lambda: slopes(example("gan")["make_critic"]()), [(1, 28, 28)], set()),
    "char_gpt": (from_example("char_gpt", "CharGPT", 65, 16, 2, 2), [TOKENS], {"Softmax"}),
    "distilgpt2": (from_example("distilgpt2", "GPT2", 65, 64, 2), [TOKENS], {"Gelu"}),
    "resnet": (from_example("resnet", "ResNet18"), [(3, 32, 32)], {"BatchNormalization"}),
    "convnet slopes": (lambda: slopes(networks.convnet(proa)), [(3, 32, 32)], set()),
    "unet slopes": (lambda: slopes(networks.unet(proa)), [(3, 8, 12)], set()),
}


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_MODELS)]
)
def test_a_model_at_two_batch_sizes_and_imported_again(name):
    make, shapes, needed = (MODELS | MORE_MODELS)[name]
    model = make()
    if isinstance(model, nn.Module):
        for buffer in model.eval().buffers():
            buffer.copy_(proa.rand(buffer.shape) + 0.5)
    if shapes == [TOKENS]:
        specs = [InputSpec([None, None], proa.int64)]
        calls = [[proa.randint(65, size)] for size in ((1, 7), (3, 4))]
    else:
        specs = [InputSpec(["batch", *shape]) for shape in shapes]
        calls = [[proa.rand(rows, *shape) for shape in shapes] for rows in (1, 3)]
    used = assert_agrees(model, specs, calls, again=True)
    assert needed <= used and "Loop" not in used


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("dtype", [proa.float32, proa.float64])
def test_a_recurrent_layer_with_its_last_state(layer, dtype):
    model = layer(3, 4, bidirectional=True).to(dtype)
    calls = [[proa.randn(steps, rows, 3, dtype=dtype)] for steps, rows in ((5, 2), (1, 3))]
    used = assert_agrees(model, [InputSpec([None, None, 3], dtype)], calls)
    assert ("Loop" in used) == (dtype is proa.float64)


def test_branches_and_loops_with_their_gradient():
    def function(x):
        y, turns = x.requires_grad_(), 0
        while y.abs().sum() < 10:
            y, turns = (y * 2 + y.sin() if y[0] > 0 else y * 3), turns + 1
        return y, turns, proa.autograd.grad(y.square().sum(), x)[0]

    calls = [[proa.tensor(x)] for x in ([0.5, 1.0], [-0.1, 0.2, 0.3], [20.0])]
    assert "Loop" in assert_agrees(function, [VECTOR], calls)


def test_sizes_that_depend_on_data():
    def function(x):
        grown = x[x > 0]
        while grown.shape[0] < 5:
            grown = proa.cat([grown, grown.sum().view(1)])
        return grown, x.unique(), x[1::2], (x if x.sum() > 0 else x[:1] * 2)

    calls = [[proa.tensor(x)] for x in ([1.0, -2.0, 3.0, 1.0], [-1.0, -2.0])]
    assert_agrees(function, [VECTOR], calls)


@pytest.mark.parametrize("dtype", [proa.int8, proa.int64, proa.float32, proa.float64])
def test_division_rounds_as_in_eager_mode(dtype):
    def function(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")

    lowest = -100 if dtype.is_floating_point else proa.iinfo(dtype).min
    a, b = [-7, 7, -7, 6, lowest, lowest + 1], [2, -2, -2, -3, -1, 7]
    calls = [[proa.tensor(x, dtype=dtype) for x in (a, b)]]
    assert_agrees(function, [InputSpec([None], dtype)] * 2, calls, tolerance=0)


@pytest.mark.parametrize("dtype", [proa.float32, proa.float64])
def test_nan_and_infinity_carry_over(dtype):
    def function(x):
        orders = x.argmax(), x.argsort(stable=True), x.argsort(descending=True, stable=True)
        return x.max(), x.amin(), x.relu(), x.sign(), x.clamp(0, 1), x.cummax(0)[1], *orders

    calls = [[proa.tensor([1, NAN, -INF, -INF, NAN, INF, INF, 0] * 3, dtype=dtype)]]
    assert_agrees(function, [InputSpec([None], dtype)], calls, tolerance=0)


def test_small_results_keep_their_digits():
    functions = [proa.expm1, proa.log1p, proa.erf, proa.erfc, proa.atan, proa.sinh, proa.tan]
    x = proa.tensor([1e-200, -1e-9, 0.3, 0.7, 3, 9, 25], dtype=proa.float64)
    found = runner(export(lambda x: [function(x) for function in functions], x))(x)
    for function, result in zip(functions, found, strict=True):
        np.testing.assert_allclose(result, function(x).numpy(), 1e-13, err_msg=function.__name__)


def test_checks_still_fail():
    def function(a, b):
        assert a.min() >= 0
        return a // b

    run = runner(export(function, (InputSpec([1], proa.int64),) * 2))
    for a, b, message in [(-1, 1, "condition of the function fails"), (1, 0, "division by zero")]:
        with pytest.raises(Exception, match=message):
            run(proa.tensor([a]), proa.tensor([b]))


def test_random_numbers_are_drawn_anew():
    def function(x):
        return F.dropout(x), proa.randn_like(x), proa.randint(2, 5, x.shape), proa.randperm(50)

    run, x = runner(export(function, VECTOR)), proa.ones(4000)
    (kept, normal, whole, order), second = run(x), run(x)
    assert set(kept) == {0, 2} and abs(kept.mean() - 1) < 0.1 and abs(normal.std() - 1) < 0.1
    assert set(whole) == {2, 3, 4} and sorted(order) == list(range(50))
    assert (kept != second[0]).any()


def test_all_that_is_refused_is_listed_with_its_line():
    def function(x):
        y = x.erfinv()
        return proa.linalg.cholesky(y)

    pattern = r"erfinv, at .*test_export.py:\d+, in function\n  cholesky_factor, at"
    with pytest.raises(UnsupportedError, match=pattern):
        export(function, proa.eye(2))
    with pytest.raises(UnsupportedError, match=r"keeps no state.*running_mean"):
        export(nn.BatchNorm1d(2), proa.eye(2), training=TrainingMode.TRAINING)
    with pytest.raises(UnsupportedError, match="a seed that the function sets"):
        export(lambda x: x + proa.rand(2, generator=proa.manual_seed(1)), proa.eye(2))


def test_pytorchs_arguments(tmp_path):
    model, path = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), tmp_path / "model.onnx"
    axes = {"points": {0: "batch size"}, "scores": {0: "batch size"}}
    names = {"input_names": ["points"], "output_names": ["scores"]}
    export(model, proa.ones(4, 3), path, dynamic_axes=axes, do_constant_folding=True, **names)
    assert model.training and os.listdir(tmp_path) == ["model.onnx"]
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == ["Gemm", "BatchNormalization"]
    keys = model.state_dict().keys() - {"1.num_batches_tracked"}
    assert {weight.name for weight in graph.initializer} == keys
    ends = [
        (x.name, x.type.tensor_type.shape.dim[0].dim_param) for x in (*graph.input, *graph.output)
    ]
    assert ends == [("points", "batch size"), ("scores", "batch size")]
    bare = export(
        model, (proa.ones(4, 3),), export_params=False, dynamic_shapes=[{0: "rows"}]
    ).graph
    assert not bare.initializer and {value.name for value in bare.input} == {"input", *keys}
    assert bare.input[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    for options, error, message in [
        ({"opset_version": 11}, ValueError, "from 14"),
        ({"dynamic_axes": {"typo": [0]}}, ValueError, "'typo'"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "has 2 dimensions"),
        ({"input_names": ["a", "b"]}, ValueError, "only 1"),
        ({"output_names": ["input"]}, ValueError, "called 'input'"),
        ({"custom_opsets": {"mine": 1}}, NotImplementedError, "custom_opsets"),
    ]:
        with pytest.raises(error, match=message):
            export(model, proa.ones(4, 3), io.BytesIO(), **options)


@pytest.mark.parametrize("opset", [14, 17, 18, 23])
def test_other_opsets(opset):
    model = nn.Sequential(nn.LayerNorm(4), nn.GELU(), nn.AdaptiveMaxPool1d(3))
    assert_agrees(model, [InputSpec([None, 4])], [[proa.randn(3, 4)]], opset_version=opset)


def test_large_weights_go_beside_the_model_and_a_failed_write_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_BYTES", 1000)
    model, x, path = nn.Linear(30, 20), proa.randn(2, 30), tmp_path / "model.onnx"
    export(model, x, path)
    onnx.checker.check_model(path, full_check=True)
    with pytest.raises(ValueError, match="needs a path"):
        export(model, x, io.BytesIO())

    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        export(nn.Linear(30, 20), x, path)
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    np.testing.assert_allclose(runner(path)(x)[0], model(x).detach().numpy(), 1e-5, 1e-6)
