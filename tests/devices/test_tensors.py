"""Making, moving, mixing and reading the tensors of a device."""

import copy
import gc
import io
import multiprocessing
import pickle
import signal
import threading

import numpy as np
import pytest
import torch

import proa
from proa import nn
from proa.utils.data import DataLoader, TensorDataset
from tests.devices.conftest import on_devices
from tests.runtime.pretend_device import PretendHandle, PretendStage

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PRETEND = "pretend"


def counting(*shape, device=PRETEND):
    return proa.arange(float(np.prod(shape)), device="cpu").reshape(shape).to(device)


def places(*tensors):
    return {str(tensor.device) for tensor in tensors}


@on_devices("xla", "opencl")
def test_there_and_back(device):
    x = counting(2, 3, device=device)
    y = (x.T @ x).relu() + 1
    assert proa._C.is_pending(y) and y.device == proa.device(device) and not y.is_cpu
    assert y.device.type == device and y.to(device) is y
    expected = counting(2, 3, device="cpu")
    assert y.cpu().is_cpu and y.tolist() == (expected.T @ expected + 1).tolist()
    assert repr(y[0]) == f"tensor([10., 13., 16.], device='{device}')" and y[2, 2].item() == 30


def test_names_of_devices():
    assert proa.device(PRETEND, 0) == proa.device("pretend:0") == proa.device(PRETEND)
    assert proa.device(PRETEND) not in (proa.device("second"), proa.device("cpu"))
    assert repr(proa.device("pretend:0")) == "device(type='pretend', index=0)"
    assert pickle.loads(pickle.dumps(proa.device(PRETEND))) == proa.device(PRETEND)
    for name in ("cuda", "jit", "pretend:1", "pretend:x", "cpu:1", "", 0):
        with pytest.raises(RuntimeError, match=f"there is no device {name!r}"):
            proa.zeros(1, device=name)


def test_where_new_tensors_go():
    x = counting(2, 3)
    made = [
        *(make(3, device=PRETEND) for make in (proa.zeros, proa.empty, proa.rand, proa.arange)),
        *(like(x) for like in (proa.ones_like, proa.randn_like, proa.empty_like)),
        *(x.new_zeros(2), x.new_tensor([1]), x.new(2), x.new_tensor(proa.ones(2))),
        *(proa.tensor([1], device=PRETEND), proa.as_tensor(np.ones(2), None, PRETEND)),
        *(proa.Tensor(2, device=PRETEND), proa.ones(2).to(x), proa.ones(2).type_as(x)),
        *(proa.tensor(x), proa.as_tensor(x), proa.ones(2).to(PRETEND, proa.float64)),
        *nn.TransformerEncoderLayer(4, 2, 4, device=PRETEND).parameters(),
        *nn.BatchNorm1d(2, device=PRETEND).buffers(),
    ]
    assert places(*made) == {PRETEND}
    assert places(proa.zeros(2), proa.zeros_like(x, device="cpu"), x.to("cpu")) == {"cpu"}


def test_the_default_device():
    host, seen = proa.ones(2, 2), []
    with proa.device(PRETEND):
        assert places(proa.eye(2), proa.tensor([1.0]), nn.Linear(2, 2).bias) == {PRETEND}
        assert places(host.tril(), host[[0, 1]], proa.rand_like(host), proa.get_rng_state()) == {
            "cpu"
        }
        with proa.device("cpu"):
            assert proa.ones(1).is_cpu
        thread = threading.Thread(target=lambda: seen.append(proa.ones(1)))
        thread.start()
        thread.join()
    proa.set_default_device(PRETEND)
    try:
        thread = threading.Thread(target=lambda: seen.append(proa.ones(1) + 1))
        thread.start()
        thread.join()
        assert proa.get_default_device() == proa.device(PRETEND)
    finally:
        proa.set_default_device(None)
    assert [(str(x.device), x.item()) for x in seen] == [("cpu", 1), (PRETEND, 2)]


def test_hooks_and_functions_do_not_inherit_a_device():
    class Noting(proa.autograd.Function):
        forward = staticmethod(lambda ctx, x: (x * 1, x * 2))

        @staticmethod
        def backward(ctx, used, unused):
            seen.extend([proa.ones(1), unused])
            return used

    x, seen = counting(2).requires_grad_(), []
    x.register_hook(lambda _: seen.append(proa.ones(1)))
    Noting.apply(x)[0].sum().backward()
    assert [str(y.device) for y in seen] == ["cpu", PRETEND, "cpu"]


MIXED = {
    "add": lambda x, other: x + other,
    "add_": lambda x, other: other.add_(x),
    "matmul": lambda x, other: other @ x,
    "cat": lambda x, other: proa.cat([x, other]),
    "where": lambda x, other: proa.where(x > 0, x, other),
    "linear": lambda x, other: nn.functional.linear(x, other),
    "indexing": lambda x, other: other[x[0].long()],
}


@pytest.mark.parametrize("other", ["cpu", "second"])
@pytest.mark.parametrize("op", MIXED)
def test_mixing_names_the_op_and_both_devices(op, other):
    with pytest.raises(RuntimeError, match=f"^{op}: .*same device") as raised:
        MIXED[op](counting(2, 2), counting(2, 2, device=other))
    assert PRETEND in str(raised.value) and other in str(raised.value)


def test_what_may_be_mixed():
    x, scale = counting(3), proa.tensor(2.0, requires_grad=True)
    y = scale * x
    with proa.no_grad():
        scale += 1
    y.sum().backward()
    assert (y.tolist(), places(y), scale.grad.item(), scale.grad.is_cpu) == (
        [0, 2, 4],
        {PRETEND},
        3,
        True,
    )
    assert x[proa.tensor([2, 0])].tolist() == x[[2, 0]].tolist() == [2, 0]
    assert proa.arange(3)[: x[2].long()].tolist() == [0, 1]
    for wrong in (lambda: proa.zeros(()).add_(x[0]), lambda: proa.ones(2) * x[0]):
        with pytest.raises(RuntimeError, match="same device"):
            wrong()
    leaf = counting(3).requires_grad_()
    with pytest.raises(RuntimeError, match="same device"):
        leaf.grad = proa.ones(3)
    with pytest.raises(RuntimeError, match="gradient on cpu"):
        (leaf * 2).backward(proa.ones(3))


def test_copies_across_devices():
    host, x, other = proa.zeros(2, 3), counting(3), counting(2, 3, device="second")
    host[1].copy_(x)
    other.T[1:].copy_(x[:2].long())
    x.copy_(proa.tensor([7.0]))
    assert host.tolist() == [[0, 0, 0], [0, 1, 2]] and other.tolist() == [[0, 0, 0], [3, 1, 1]]
    assert x.tolist() == [7, 7, 7] and counting(4, 6)[::2, 1::3].T.to("second").tolist() == [
        [1, 13],
        [4, 16],
    ]


def test_gradients_go_back_at_every_order():
    x = proa.tensor([2.0], requires_grad=True)
    y, slopes = ((x.to(PRETEND) ** 2).to("second") ** 2).cpu() * x, []
    for _ in range(3):
        (y,) = proa.autograd.grad(y.sum(), x, create_graph=True)
        slopes.append((y.item(), y.is_cpu))
    assert slopes == [(80, True), (160, True), (240, True)]


def test_arrays_are_copies():
    array = np.ones(3, np.float32)
    x = proa.from_numpy(array).to(PRETEND)
    array[0] = 5
    x.numpy()[1] = 5
    assert np.asarray(x).tolist() == [1, 1, 1] and x[:0].numpy().shape == (0,)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match="is on pretend"):
        x.__dlpack__()
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1, 1]


def test_a_small_part_is_fetched_alone(monkeypatch):
    x, sizes, download = counting(500, 500), [], PretendHandle.download
    monkeypatch.setattr(PretendHandle, "download", lambda x: sizes.append(x.shape) or download(x))
    assert x[3, 2:4].tolist() == [1502, 1503] and sizes == [(2,)]


def test_waiting_tensors_take_no_host_memory():
    gc.collect()
    before = proa._C.memory_stats()[0]
    x = proa.ones(2**35, device=PRETEND).exp()
    assert proa._C.memory_stats()[0] == before and x[5:].shape == (2**35 - 5,)
    del x


@on_devices()
def test_the_draws_are_those_of_the_cpu(device):
    def draws(device):
        proa.manual_seed(3)
        own = proa.Generator(device).manual_seed(4)
        dropped = nn.functional.dropout(proa.ones(9, device=device))
        made = proa.rand(5, device=device, generator=own), proa.randint(9, (5,), device=device)
        return [x.tolist() for x in (dropped, *made, proa.randperm(7, device=device), proa.rand(1))]

    assert draws(device) == draws("cpu")


def test_copies_and_pickles_keep_the_device():
    x = nn.Parameter(counting(2, 2) + 1)
    x.sum().backward()
    deep, pickled = copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    x.data.zero_()
    assert places(deep, deep.grad, pickled) == {PRETEND}
    assert deep.tolist() == pickled.tolist() == [[1, 2], [3, 4]]


def saved(value, **options):
    proa.save(value, stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["proa", "torch"])
@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, PRETEND),
        ("cpu", "cpu"),
        ("second", "second"),
        ({PRETEND: "second", "cpu": "second"}, "second"),
        (lambda storage, _: storage, "cpu"),
        (lambda storage, _: storage.to("second"), "second"),
    ],
)
def test_saving_and_loading(map_location, expected, format):
    x = counting(3, 4) * 2
    data = saved([x, x[1:, ::2], x[:0], x.bfloat16()[0].expand(2, 4)], format=format)
    loaded = proa.load(io.BytesIO(data), map_location)
    assert places(*loaded) == {"cpu" if (format, map_location) == ("torch", None) else expected}
    loaded[0][1] = -1
    assert loaded[1].tolist() == [[-1, -1], [16, 20]] and loaded[3].tolist() == [[0, 2, 4, 6]] * 2
    if format == "torch":
        assert torch.load(io.BytesIO(data))[0].tolist() == x.tolist()


def test_a_file_from_a_device_that_is_not_here():
    data = saved(counting(2)).replace(b"pretend", b"missing")
    with pytest.raises(RuntimeError, match=r"were on 'missing'.*map_location"):
        proa.load(io.BytesIO(data))
    assert proa.load(io.BytesIO(data), "cpu").tolist() == [0, 1]


def test_a_module_moves_in_place():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    net[2].weight = weight = net[0].weight
    net(proa.rand(4, 2)).sum().backward()
    state = copy.deepcopy(net.state_dict())
    net.to(PRETEND, proa.float64)
    assert net[2].weight is weight and net[1].num_batches_tracked.dtype is proa.int64
    assert places(*net.state_dict().values(), weight.grad) == {PRETEND}
    net(counting(4, 2).double())
    net.load_state_dict(state)
    assert net.cpu().float()[1].running_mean.tolist() == state["1.running_mean"].tolist()


@on_devices()
def test_a_fault_names_its_line_and_spares_the_rest(device):
    table, total = counting(3, device=device) + 1, proa.zeros(2, device=device)
    bad = table[proa.tensor([1, 7], device=device)]
    total += bad
    with pytest.raises(IndexError, match=r"index 7 .*\n  at .*test_tensors.py"):
        proa.lazy.sync()
    with pytest.raises(IndexError):
        bad.sum().item()
    assert (table * 2).tolist() == [2, 4, 6] and total.tolist() == [0, 0]
    with pytest.raises(ZeroDivisionError):
        (table.long() // total[0].long()).cpu()
    with pytest.raises((ValueError, RuntimeError), match="300"):
        proa.full((2,), 300, dtype=proa.uint8, device=device)


@pytest.mark.parametrize("error", [proa.OutOfMemoryError, OSError])
def test_a_failure_of_the_device_is_raised_once(error, monkeypatch):
    def fail(*_):
        raise error("no luck")

    x = counting(3) * 2
    with monkeypatch.context() as patch:
        patch.setattr(PretendStage, "run", fail)
        with pytest.raises(error, match="no luck"):
            x.cpu()
        proa.lazy.sync()
    assert (x + 1).tolist() == [1, 3, 5]


def test_an_interrupt_does_not_repeat_an_update(monkeypatch):
    def interrupted(stage, inputs):
        results = run(stage, inputs)
        signal.raise_signal(signal.SIGINT)
        return results

    x, run = counting(3), PretendStage.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PretendStage, "run", interrupted)
        x.add_(1).cpu().tolist()
    assert x.tolist() == [1, 2, 3]


def test_a_fallback_warns_once():
    x = counting(3, device="second")
    with pytest.warns(
        RuntimeWarning, match="erf runs on the CPU, and not on second: it has no erf"
    ):
        first = (x.erf() + 1).tolist()
    assert first == (x.cpu().erf() + 1).tolist() and (x[1:] * 2).erf().cpu().shape == (2,)


def test_threads_share_a_device(backend):
    weight, totals = counting(4, 4) / 16, {}

    def work(weight, number):
        x = proa.full((4,), float(number), device=weight.device)
        for _ in range(30):
            x.copy_((weight @ x).sin() + x[0].item())
        totals[number, str(x.device)] = x.tolist()

    for placed in (weight, weight.cpu()):
        threads = [threading.Thread(target=work, args=(placed, number)) for number in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    for number in range(4):
        np.testing.assert_allclose(totals[number, PRETEND], totals[number, "cpu"], rtol=1e-5)


def test_beside_lazy_tensors_on_the_cpu():
    with proa.lazy.enabled(("cpu",)):
        x = proa.arange(400.0, requires_grad=True)
        ((x * 2).to(PRETEND) ** 2).cpu().sum().backward()
    assert x.grad.tolist() == [8 * i for i in range(400)]


class Squares(proa.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return proa.tensor([index]) ** 2, index


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_under_a_default_device(workers):
    def batches():
        proa.manual_seed(0)
        return [x for batch in DataLoader(Squares(), 4, True, num_workers=workers) for x in batch]

    with proa.device(PRETEND):
        found = batches()
        ((rows, labels),) = DataLoader(
            TensorDataset(counting(3), counting(3, device="cpu")), 3, True
        )
    assert places(*found, rows) == {PRETEND} and rows.tolist() == labels.tolist()
    assert [x.tolist() for x in found] == [x.tolist() for x in batches()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_a_forked_child_is_refused_the_device():
    def child():
        with pytest.raises(RuntimeError, match="forked"):
            x.cpu()

    x, process = counting(3), multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
