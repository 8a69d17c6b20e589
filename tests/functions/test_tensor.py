import copy
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import proa
from proa import static


class Tagged(proa.Tensor):
    pass


@pytest.mark.parametrize("dtype", [proa.float64, proa.bfloat16])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_flag_and_attributes(duplicate, dtype):
    original = Tagged(proa.arange(6).view(2, 3).to(dtype).t()).requires_grad_()
    original.tags = {"owner": original}
    twin = duplicate(original)
    assert (type(twin), twin.dtype, twin.requires_grad) == (Tagged, dtype, True)
    assert twin.tags["owner"] is twin and proa.equal(twin, original)
    twin.data.zero_()
    assert original.sum() == 15


def test_deepcopy_takes_the_gradient_but_no_history():
    x = proa.ones(2, requires_grad=True)
    (x * 3).backward(proa.ones(2))
    twin = copy.deepcopy(x)
    assert twin.grad is not x.grad and twin.grad.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="history"):
        copy.deepcopy(x * 3)


def test_what_shares_memory_and_what_does_not():
    array = np.zeros(3)
    shared, copied = proa.as_tensor(array), proa.tensor(array)
    for view in (shared[:], shared[None, 1:], shared.view(3, 1), copy.copy(shared)):
        view += 1
    copies = [shared[[0]], shared.flip(()), shared.roll(0, 0), shared.repeat(1), shared.cumsum(0)]
    for separate in copies:
        separate += 1
    np.asarray(shared)[0] += 10
    np.array(shared)[0] += 10
    assert array.tolist() == [13, 4, 4] and copied.tolist() == [0, 0, 0]


def test_an_array_on_the_left_defers_to_the_tensor():
    x = proa.ones(2, requires_grad=True)
    (np.array([2.0, 3.0]) * x).sum().backward()
    assert x.grad.tolist() == [2, 3]


def test_only_the_last_of_two_assigned_values_gets_a_gradient():
    values = proa.tensor([1.0, 2, 3], requires_grad=True)
    target = proa.zeros(2)
    target[[0, 1, 0]] = values
    target.sum().backward()
    assert target.tolist() == [3, 2] and values.grad.tolist() == [0, 1, 1]


def test_a_recorded_0d_index_gives_a_view():
    program = static.Program()
    with static.program_guard(program):
        x, row = static.data("x", [None, 2]) * 1, static.data("row", [], proa.int64)
        x[row][0] = 5
    (found,) = static.Executor(("cpu",)).run(program, {"x": proa.zeros(2, 2), "row": -1}, [x])
    assert found.tolist() == [[0, 0], [5, 0]]


def test_printing_records_nothing():
    real = proa.ones(2, dtype=proa.bfloat16)
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [2, 3])
        assert f"{x}" == "tensor(<symbolic>, size=(2, 3), dtype=proa.float32)"
        assert repr(real) == "tensor([1., 1.], dtype=proa.bfloat16)"
    assert not list(program.ops)


def test_devices():
    assert proa.ones(1).device == proa.device("cpu") == proa.get_default_device()
    assert pickle.loads(pickle.dumps(proa.device("cpu", 0))).type == "cpu"
    for attempt in (lambda: proa.device("cuda"), proa.ones(1).cuda):
        with pytest.raises(RuntimeError, match="no device 'cuda'"):
            attempt()


def test_the_namespace_is_deliberate():
    assert len(set(proa.__all__)) == len(proa.__all__)
    public = {name for name in vars(proa) if not name.startswith("_")}
    extra = [getattr(proa, name) for name in public - set(proa.__all__)]
    assert set(proa.__all__) <= public
    assert all(isinstance(x, types.ModuleType) and x.__name__.startswith("proa.") for x in extra)
    assert pickle.loads(pickle.dumps([proa.sum, proa.clip])) == [proa.sum, proa.clip]


def test_import_loads_nothing_heavy():
    code = "import sys, proa; proa.randn(2)[1:].sum().item(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert not {"numpy", "llvmlite", "yaml", "proa.ir", "proa.nn", "proa.runtime"} & set(loaded)


def test_in_place_comparisons_and_scans_keep_the_dtype():
    x = proa.tensor([1.0, 2.0, 3.0], dtype=proa.float64)
    assert x.cumsum_(0).gt_(2) is x and x.tolist() == [0, 1, 1]
    assert x.logical_not_().tolist() == [1, 0, 0] and x.nbytes == 24
    assert x.new(2, 3).shape == (2, 3) and x.new([1]).dtype is x.dtype is proa.float64


def test_assigning_whole_rows():
    x, rows = proa.zeros(3, 2), proa.arange(6.0).view(3, 2).requires_grad_()
    x[proa.tensor([-1, 0, 2])] = rows
    x.sum().backward()
    assert x.tolist() == [[2, 3], [0, 0], [4, 5]] and rows.grad[:, 0].tolist() == [0, 1, 1]
    x[proa.tensor([], dtype=proa.int64)] = proa.ones(0, 2)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        x[proa.tensor([0, 3])] = proa.ones(2, 2)
    assert x[0].tolist() == [2, 3]
