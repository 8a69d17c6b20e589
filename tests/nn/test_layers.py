"""Layers give PyTorch's values and derivatives from equal weights."""

import math

import numpy as np
import pytest
import torch

import proa
from proa import nn, static
from proa.nn import functional as F
from tests.pytorch_twins import MODES, assert_close, convert, normal, twins


def layer(name, input, *args, **kwargs):
    settings = ",".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])
    return pytest.param(
        lambda nn: getattr(nn, name)(*args, **kwargs), input, id=f"{name}({settings})-{input.ndim}d"
    )


IMAGES = normal(2, 4, 7, 6)
INDICES = np.array([[0, 4, 2], [4, 4, 1]])
# The kinks of the piecewise activations, and arguments at which an exponential overflows.
POINTS = np.array([[0, 1, -1, 3, -3, 6], [800, -800, 0.3, -0.7, 2.5, -4.2]])
MAY_OVERWRITE = [
    *("ReLU", "ReLU6", "LeakyReLU", "ELU", "CELU", "SELU", "SiLU", "Mish"),
    *("Hardtanh", "Hardsigmoid", "Hardswish"),
]
OTHER_ACTIVATIONS = ["GELU", "Sigmoid", "LogSigmoid", "Tanh", "Tanhshrink", "Softplus", "Softsign"]
LAYERS = [
    layer("Linear", normal(5, 3), 3, 4),
    layer("Linear", normal(3), 3, 4, bias=False),
    layer("Linear", normal(2, 5, 3), 3, 1),
    layer("Linear", normal(0, 3), 3, 2),
    layer("Conv2d", IMAGES, 4, 3, 3),
    layer("Conv2d", IMAGES, 4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2, False),
    layer("Conv2d", IMAGES, 4, 4, (2, 4), padding="same", dilation=(3, 1), groups=4),
    layer("Conv2d", IMAGES[0], 4, 2, 3, stride=2, padding="valid"),
    layer("Conv2d", IMAGES, 4, 2, (2, 3), padding="same", padding_mode="reflect"),
    layer("Conv2d", IMAGES[0], 4, 2, 3, 2, (2, 1), padding_mode="circular"),
    layer("Conv1d", IMAGES[0], 7, 3, 3, 2, 2, 2),
    layer("Conv1d", IMAGES[0, 0], 7, 7, 4, padding="same", groups=7, padding_mode="replicate"),
    layer("Conv3d", IMAGES, 2, 3, (2, 3, 1), (1, 2, 3), (1, 0, 2)),
    layer("Conv3d", IMAGES[None], 2, 2, 3, padding=(1, 2, 0), padding_mode="reflect"),
    layer("ConvTranspose1d", IMAGES[0], 7, 2, 4, 3, 1, 2, dilation=2),
    layer("ConvTranspose3d", IMAGES, 2, 4, (2, 3, 1), (2, 1, 3), (0, 1, 0), (1, 0, 2), 2),
    layer("ConvTranspose2d", IMAGES, 4, 3, 3),
    layer("ConvTranspose2d", IMAGES, 4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, False, (1, 2)),
    layer("ConvTranspose2d", IMAGES[0], 4, 2, 3, output_padding=1, dilation=2),
    layer("LayerNorm", IMAGES, 6),
    layer("LayerNorm", IMAGES, [7, 6], eps=0.1, bias=False),
    layer("LayerNorm", IMAGES, (6,), elementwise_affine=False),
    layer("Embedding", INDICES, 5, 3),
    layer("Embedding", INDICES.astype(np.int32), 5, 3, padding_idx=-1),
    layer("Embedding", np.array(2), 5, 3),
    layer("Identity", IMAGES),
    layer("Flatten", IMAGES),
    layer("Flatten", IMAGES, 0, 2),
    layer("Unflatten", IMAGES, 1, (2, -1)),
    layer("PReLU", POINTS),
    layer("PReLU", IMAGES, 4),
    layer("LeakyReLU", POINTS, -0.3),
    layer("ELU", POINTS, 0.5),
    layer("CELU", POINTS, 2.0),
    layer("GELU", POINTS, "tanh"),
    layer("Softplus", POINTS, 2.0, 4.0),
    layer("Hardtanh", POINTS, -3.0, 1.0),
    layer("Threshold", POINTS, 1.0, -7.0, True),
    layer("Hardshrink", POINTS, 1.0),
    layer("Softshrink", POINTS, 1.0),
    layer("GLU", IMAGES, 1),
    layer("Softmax2d", IMAGES),
    *(layer(name, POINTS) for name in MAY_OVERWRITE + OTHER_ACTIVATIONS),
    *(layer(name, POINTS, inplace=True) for name in MAY_OVERWRITE),
    *(layer(name, IMAGES, 1) for name in ("Softmax", "Softmin", "LogSoftmax")),
]


def value_and_gradients(library, module, input):
    inputs = [input] if input.requires_grad else []
    output = module(input * 1)
    return output, library.autograd.grad(output.sin().sum(), [*inputs, *module.parameters()])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("build", "array"), LAYERS)
def test_layer_follows_pytorch(build, array, mode):
    ours, theirs = twins(build)
    if isinstance(ours, nn.Hardsigmoid):
        # PyTorch's own derivative rounds 1/6 to float32.
        theirs.forward = lambda input: torch.nn.functional.relu6(input + 3) / 6
    x, y = (convert(lib, array).requires_grad_(array.dtype.kind == "f") for lib in (proa, torch))
    run = MODES[mode](lambda input: value_and_gradients(proa, ours, input))
    assert_close(run(x), value_and_gradients(torch, theirs, y))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MAY_OVERWRITE)
def test_inplace_activation_keeps_higher_derivatives(name, mode):
    def derivatives(x, inplace):
        hidden = x * x * x
        output = getattr(nn, name)(inplace=inplace)(hidden)
        (first,) = proa.autograd.grad((hidden if inplace else output).sum(), x, create_graph=True)
        return output, first, *proa.autograd.grad(first.sum(), x)

    x = convert(proa, normal(9)).requires_grad_()
    assert_close(MODES[mode](lambda x: derivatives(x, True))(x), derivatives(x, False))


@pytest.mark.parametrize("size", [(13, 11), (2, 3, 14, 12)])
def test_transposed_convolution_reaches_an_output_size(size):
    ours, theirs = twins(lambda nn: nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1))
    assert_close(ours(convert(proa, IMAGES), size), theirs(convert(torch, IMAGES), size))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_draws_anew_until_eval(mode, inplace):
    proa.manual_seed(0)
    dropout = nn.Dropout(0.25, inplace)
    run = MODES[mode](lambda x: dropout(x * 1))
    x = proa.ones(4000, dtype=proa.float64, requires_grad=True)
    first, second = run(x), run(x)
    assert set(first.tolist()) == {0, 4 / 3}
    assert abs((first == 0).sum().item() - 1000) < 110  # four deviations
    assert first.tolist() != second.tolist()
    assert_close(proa.autograd.grad(first.sum(), x)[0], first)
    dropout.p = 1
    assert set(run(x).tolist()) == {0}
    dropout.eval()
    assert set(run(x).tolist()) == {1}


def test_new_layers_start_as_in_pytorch():
    proa.manual_seed(0)
    cases = (nn.Linear(50, 200), 50), (nn.Conv2d(8, 200, 3, groups=2), 36)
    for module, fan_in in (*cases, (nn.ConvTranspose2d(8, 200, 2), 800)):
        for parameter in module.parameters():
            assert 0.9 < parameter.abs().max().item() * math.sqrt(fan_in) <= 1
    assert nn.LayerNorm(2).state_dict()["weight"].tolist() == [1, 1]
    assert nn.Embedding(3, 2, padding_idx=1).weight[1].tolist() == [0, 0]
    assert nn.Linear(2, 2, dtype=proa.float64, device="cpu").bias.dtype is proa.float64


def test_softmax_warns_when_it_guesses_the_dim():
    with pytest.warns(UserWarning, match="dim=1"):
        assert F.softmax(proa.zeros(3, 2), dtype=proa.float64).tolist() == [[0.5, 0.5]] * 3


def image():
    return proa.zeros(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(3, 2)(proa.zeros(5, 4)), ValueError, "linear.*4 features"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "3 input.*2 groups"),
        (lambda: nn.Conv2d(2, 2, 3, stride=2, padding="same"), ValueError, "stride of 1"),
        (lambda: nn.Conv2d(2, 2, 3, padding="full"), ValueError, "'full'"),
        (lambda: nn.Conv2d(2, 2, 3, padding=-1), ValueError, "padding must be at least 0"),
        (lambda: nn.Conv2d(2, 2, (1, 2, 3)), TypeError, "kernel_size"),
        (lambda: nn.Conv2d(2, 2, 3, padding_mode="mirror"), ValueError, "padding_mode"),
        (lambda: nn.Conv2d(2, 2, 1)(proa.zeros(2, 2)), ValueError, "3 or 4 dimensions"),
        (lambda: nn.ConvTranspose2d(2, 2, 3, 2, 0, 2)(image()), ValueError, "output_padding"),
        (lambda: nn.ConvTranspose2d(2, 2, 3, 2)(image(), (9, 11)), ValueError, r"to \(10, 10\)"),
        (lambda: nn.Embedding(3, 2)(proa.tensor([3])), IndexError, "embedding.*0 to 2"),
        (lambda: nn.Embedding(3, 2)(proa.tensor([-1])), IndexError, "embedding.*0 to 2"),
        (lambda: nn.Embedding(3, 2)(proa.zeros(1)), TypeError, "embedding.*float32"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), IndexError, "padding_idx 3"),
        (lambda: nn.Embedding(3, 2, sparse=True), NotImplementedError, "sparse"),
        (lambda: nn.PReLU(3)(image()), ValueError, "prelu"),
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
        (lambda: nn.GELU("fast")(image()), ValueError, "'fast'"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_layers_and_losses_take_a_symbolic_batch():
    embedding = nn.Embedding(5, 16, padding_idx=0)
    model = nn.Sequential(
        *(embedding, nn.Unflatten(2, (4, 4)), nn.Conv2d(3, 2, 2, padding="same"), nn.PReLU(2)),
        *(nn.ConvTranspose2d(2, 1, 2, 2), nn.ReLU(True), nn.Flatten(), nn.LayerNorm(64)),
        *(nn.Dropout(0.5), nn.Linear(64, 5)),
    ).double()
    weight = convert(proa, np.arange(1.0, 6.0))

    def losses(tokens):
        logits = model(tokens)
        hard = F.cross_entropy(logits, tokens[:, 0], weight, ignore_index=4, label_smoothing=0.1)
        soft = F.cross_entropy(logits, logits.softmax(1)) + F.mse_loss(logits, logits.sin())
        return hard, soft

    program = static.Program()
    with static.program_guard(program):
        fetched = losses(static.data("tokens", [None, 3], proa.int64))
    for tokens in INDICES, INDICES[:1]:
        proa.manual_seed(0)
        results = static.Executor().run(program, {"tokens": tokens}, list(fetched))
        proa.manual_seed(0)
        assert_close(convert(proa, results), losses(convert(proa, tokens)))
