"""The table of ops and the hard cases, with eager code on a device's tensors."""

import random

import pytest
import torch

import proa
from tests.devices.conftest import on_devices, some_quick
from tests.ops import test_hard_cases as hard
from tests.ops import test_table as table
from tests.ops.cases import Case
from tests.ops.modes import MODES, to_proa, to_torch
from tests.ops.rows import ROWS


class OnDevice:
    def __init__(self, device):
        self.device = device

    def prepare(self, function, examples):
        def run(inputs):
            # Ops without operands go where the library function that calls them has chosen.
            with proa._placement.on_device(proa.device(self.device)._number):
                results = function(*map(self._with_strides, inputs))
            assert all(y is None or str(y.device) == self.device for y in results)
            return [y if y is None else to_torch(y.cpu()) for y in results]

        return run

    def _with_strides(self, x):
        count = x.untyped_storage().nbytes() // x.element_size()
        memory = to_proa(x.detach().as_strided((count,), (1,), 0)).to(self.device)
        placed = memory.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
        return placed.requires_grad_(x.requires_grad)


@pytest.fixture
def mode(device, monkeypatch):
    monkeypatch.setitem(MODES, "device", OnDevice(device))
    return "device"


pretended = pytest.mark.parametrize("device", ["pretend"])


@pretended
@pytest.mark.parametrize("op", some_quick(ROWS, 12))
def test_row(op, mode):
    row, choose = ROWS[op], random.Random(op).choice
    with table.naming(case := Case(row, choose(row.samples), orders=1 if row.costly else 2)):
        case.check(mode, strided=True)
    if in_place := hasattr(proa._C_ops, f"{op}_") and table.in_place_cases(op):
        with table.naming(case := choose(in_place)):
            case.check(mode)


@pretended
@pytest.mark.parametrize("op", some_quick([op for op in ROWS if ROWS[op].bad], 4))
def test_bad_inputs(op, mode):
    for bad in ROWS[op].bad:
        case = Case(ROWS[op], bad.arguments)
        with table.naming(case), pytest.raises(bad.error, match=bad.cause or None):
            hard.run(mode, case.call, *case.tensors)


@on_devices()
class TestHardCases:
    @pytest.mark.parametrize("name", hard.SINGULAR)
    def test_value_and_derivatives(self, name, mode):
        hard.test_value_and_derivatives(name, torch.float32, mode)

    def test_attention_with_a_fully_masked_row(self, mode):
        hard.test_attention_with_a_fully_masked_row(False, torch.float32, mode)

    def test_precision(self, mode):
        hard.test_a_python_float_keeps_its_precision(mode)
        hard.test_long_float32_sums((3_000_000, 2), 0, mode)

    def test_integer_division(self, mode):
        hard.test_integer_division(mode)

    def test_transposed_convolution(self, mode):
        hard.test_transposed_convolution(1, 0, [10, 102, 20, 203, 30, 300], 1, mode)
        hard.test_transposed_convolution(0, 1, [1, 10, 102, 20, 203, 30], 0, mode)

    def test_an_empty_product(self, mode):
        hard.test_an_empty_product_is_zeros_on_reused_memory(2, 3, mode)

    def test_arrays_as_people_bring_them(self, device):
        plain = hard.np.arange(6.0).reshape(2, 3)
        for layout in hard.LAYOUTS.values():
            assert proa.as_tensor(layout(plain), device=device).tolist() == plain.tolist()


def test_a_chain_of_100_000_ops_is_differentiated_or_dropped():
    y = x = proa.ones(2, device="pretend", requires_grad=True)
    for _ in range(100_000):
        y = y.reshape(2)
    y.sum().backward()
    assert x.grad.tolist() == [1, 1]
