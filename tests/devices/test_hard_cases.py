"""Programs that compilers have got wrong, on a device: lazily and compiled."""

import random

import numpy as np
import pytest

import proa
from proa.autograd import grad
from proa.nn import functional as F
from tests.devices.conftest import on_devices

pytestmark = on_devices()


@pytest.fixture(autouse=True)
def as_the_default(device):
    with proa.device(device):
        yield


@pytest.fixture(params=["lazy", "compiled"])
def wrap(request):
    return proa.compile if request.param == "compiled" else lambda function: function


def test_derivatives_inside_and_outside(wrap):
    x = proa.tensor(1.0, requires_grad=True)
    first = wrap(lambda x: grad(x**5, x, create_graph=True)[0])(x)
    (second,) = grad(first, x, create_graph=True)
    assert [first.item(), second.item(), grad(second, x)[0].item()] == [5, 20, 60]


def test_two_rows_of_one_matrix(wrap):
    def add(a, b):
        a += 1
        b += 2
        return a + b

    matrix = proa.zeros(2, 2)
    assert wrap(add)(matrix[0], matrix[1]).tolist() == [3, 3]
    assert matrix.tolist() == [[1, 1], [2, 2]]


def test_a_number_that_changes(wrap):
    clamp = wrap(lambda x, limit: x.clamp(max=limit))
    assert [clamp(proa.tensor(10.0), limit).item() for limit in (1.0, 2.0, 3.0)] == [1, 2, 3]


def test_each_dropout_has_its_own_mask(wrap):
    dropout = wrap(lambda x: F.dropout(x, 0.5))
    inputs = [proa.ones(64, requires_grad=True) for _ in range(3)]
    outputs = [dropout(x) for x in inputs]
    for y in outputs:
        y.sum().backward()
    assert len({tuple(y.tolist()) for y in outputs}) == 3
    assert [x.grad.tolist() for x in inputs] == [y.tolist() for y in outputs]


def test_arithmetic_is_neither_rewritten_nor_narrowed(wrap):
    values, third = np.linspace(-3, 3, 100, dtype=np.float32), 1 / 3
    found = wrap(lambda x: x * third)(proa.tensor(values))
    assert found.tolist() == (values * np.float32(third)).tolist()
    assert wrap(lambda x: proa.isnan(x / x))(proa.tensor(0.0)).item()
    assert wrap(lambda x: x * 0.1)(proa.tensor(1.0, dtype=proa.float64)).item() == 0.1
    assert wrap(lambda x: x + 1)(proa.tensor(2**60)).item() == 2**60 + 1


def test_equal_values_have_gradients_of_their_own(wrap):
    def by_the_first(z):
        a, b = 2 * z, 2 * z
        return grad(a * b, a)[0]

    assert wrap(by_the_first)(proa.tensor(3.0, requires_grad=True)).item() == 6


@pytest.mark.filterwarnings("ignore:.* runs lazily")
def test_history_and_randomness_from_outside(wrap):
    x = proa.tensor(2.0, requires_grad=True)
    u = x**3
    assert wrap(lambda: grad(u * x, x)[0])().item() == 32
    jitter = wrap(lambda x: x + random.random())
    assert len({jitter(x).item() for _ in range(3)}) == 3


def test_a_result_outlasts_a_write_and_the_next_call(wrap):
    weight = proa.ones(1, requires_grad=True)
    scale = wrap(lambda x: x * weight)
    kept = scale(proa.tensor([2.0]))
    weight.data.mul_(3)
    assert [scale(proa.tensor([5.0])).item(), kept.item()] == [15, 2]


def test_faults_are_exceptions(wrap):
    with pytest.raises(ZeroDivisionError):
        wrap(lambda a, b: a // b)(proa.tensor([1]), proa.tensor([0])).tolist()
    with pytest.raises(IndexError):
        wrap(lambda x, index: x[index])(proa.ones(1), proa.tensor([5])).tolist()
