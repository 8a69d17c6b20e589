"""Recurrent layers, cells and packed sequences give PyTorch's values and derivatives."""

import numpy as np
import pytest
import torch

import proa
from proa import nn
from tests.pytorch_twins import (
    assert_close,
    assert_follows,
    assert_takes_any_batch,
    convert,
    in_modes,
    module,
    normal,
)

STEPS, ROWS = normal(4, 2, 3), normal(2, 3)
DEEP = {"num_layers": 2, "bidirectional": True}


def state(*shape):
    return normal(*shape, seed=1), normal(*shape, seed=2)


CASES = [
    *((module(name, 3, 5), [STEPS]) for name in ("RNN", "GRU", "LSTM")),
    (module("RNN", 3, 2, 2, "relu", False, True), [STEPS, normal(2, 4, 2)]),
    (module("GRU", 3, 2, **DEEP), [STEPS[:2], normal(4, 2, 2)]),
    (module("GRU", 3, 4, bias=False, batch_first=True), [ROWS, normal(1, 4)]),
    (module("LSTM", 3, 2, batch_first=True, **DEEP), [STEPS, state(4, 4, 2)]),
    (module("LSTM", 3, 4, proj_size=2, **DEEP), [STEPS[:2], (normal(4, 2, 2), normal(4, 2, 4))]),
    (module("LSTM", 3, 2), [ROWS[:1], state(1, 2)]),
    (module("RNNCell", 3, 2, False, "relu"), [ROWS, normal(2, 2)]),
    (module("GRUCell", 3, 2), [ROWS[0]]),
    (module("LSTMCell", 3, 4), [ROWS, state(2, 4)]),
    (module("LSTMCell", 3, 4, False), [ROWS[0], state(4)]),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CASES, 5))
def test_follows_pytorch(case, mode):
    assert_follows(*case, mode, 2 if mode == "eager" else 1)


@pytest.mark.parametrize("build", [build for build, _ in CASES])
def test_repr(build):
    assert repr(build(nn)) == repr(build(torch.nn))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_wide_layer_on_two_threads(name):
    before = proa.get_num_threads()
    proa.set_num_threads(2)
    try:
        assert_follows(module(name, 3, 53, bidirectional=True), [normal(9, 27, 3)], orders=1)
    finally:
        proa.set_num_threads(before)


def on_packed(build, lengths):
    def build_wrapper(nn):
        def forward(input, *hx):
            packed = nn.utils.rnn.pack_padded_sequence(input, lengths, True, lengths[0] == 3)
            output, last = wrapper.layer(packed, *hx)
            return output, last, nn.utils.rnn.pad_packed_sequence(output, True, 0.5, 5)

        wrapper = nn.Module()
        wrapper.layer, wrapper.forward = build(nn), forward
        return wrapper

    return build_wrapper


@pytest.mark.parametrize("lengths", [[3, 2, 2], [1, 3, 2]])
@pytest.mark.parametrize(
    ("build", "hx"),
    [
        (module("GRU", 2, 3, **DEEP), normal(4, 3, 3)),
        (module("LSTM", 2, 3, bidirectional=True), state(2, 3, 3)),
        (module("LSTM", 2, 3, proj_size=1, **DEEP), (normal(4, 3, 1), normal(4, 3, 3))),
    ],
)
def test_packed_sequences(build, hx, lengths):
    assert_follows(on_packed(build, lengths), [normal(3, 4, 2), hx])


def test_padding_and_packing_lists():
    def results(library):
        rnn = library.nn.utils.rnn
        sequences = convert(library, [normal(2, 3), normal(4, 3, seed=1), normal(1, 3)])
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        padded = [rnn.pad_sequence(sequences), rnn.pad_sequence(sequences, True, 7, "left")]
        return packed, packed.float(), padded, rnn.unpack_sequence(packed)

    assert_close(results(proa), results(torch))


def test_dropout_acts_between_layers_in_training():
    layer, steps = nn.GRU(3, 4, 2, dropout=0.5).double(), convert(proa, STEPS)
    (_, first), (_, second) = layer(steps), layer(steps)
    assert proa.equal(first[0], second[0])
    assert not proa.equal(first[1], second[1])
    assert proa.equal(layer.eval()(steps)[0], layer(steps)[0])


def test_an_open_batch_size():
    layer = nn.LSTM(3, 4, batch_first=True, proj_size=2, bidirectional=True).double()
    assert_takes_any_batch(layer, STEPS)
    assert_takes_any_batch(nn.GRUCell(3, 2).double(), ROWS)


def test_an_open_length():
    layer, program = nn.LSTM(3, 4, proj_size=2, **DEEP).double(), proa.static.Program()
    with proa.static.program_guard(program):
        output, last = layer(proa.static.data("x", [None, None, 3], proa.float64))
    found = proa.static.Executor(backends=("cpu",)).run(program, {"x": STEPS}, [output, *last])
    output, last = layer(convert(proa, STEPS))
    assert_close(convert(proa, found), [output, *last])


def test_a_program_does_not_grow_with_the_length():
    layer = nn.LSTM(3, 4)
    step = proa.compile(lambda x: layer(x)[0].sum().backward(), fullgraph=True)
    for steps in 3, 300:
        layer.zero_grad()
        step(proa.zeros(steps, 2, 3))
    assert len({len(program.ops) for program in step.programs}) == 1


def test_initial_weights_are_uniform_within_the_bound():
    weights = nn.utils.parameters_to_vector(nn.LSTM(8, 25).parameters()).detach().numpy()
    np.testing.assert_allclose([weights.min(), weights.max()], [-0.2, 0.2], rtol=0.01)


def pack(lengths):
    return nn.utils.rnn.pack_padded_sequence(proa.zeros(3, 2), lengths)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GRU(3, 2)(proa.zeros(1, 2, 4)), ValueError, "GRU: .*input_size 3"),
        (lambda: nn.GRU(3, 2)(proa.zeros(0, 2, 3)), ValueError, "GRU: .*no steps"),
        (lambda: nn.GRU(3, 2)(proa.zeros(1, 2, 3), proa.zeros(2, 2)), ValueError, r"\(1, 2, 2\)"),
        (lambda: nn.LSTMCell(3, 2)(proa.zeros(3), proa.zeros(2)), TypeError, "a pair"),
        (lambda: nn.GRU(3, 2, proj_size=1), ValueError, "is for an LSTM"),
        (lambda: nn.RNN(3, 2, nonlinearity="gelu"), ValueError, "'gelu'"),
        (lambda: pack([1, 2]), ValueError, "enforce_sorted"),
        (lambda: pack([4, 2]), ValueError, "from 1 to 3"),
        (lambda: pack([2]), ValueError, "1 lengths"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
