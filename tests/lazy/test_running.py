"""When lazy work runs, what is compiled, and what it does to errors, memory and threads."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import proa
from proa import _C, nn
from proa.lazy import _programs
from proa.lazy._programs import Programs
from proa.utils.data import DataLoader, TensorDataset

CPU = ("cpu",)


def chain(x, number=2):
    return (x.sin() * number + 1).cos()


def test_work_waits_for_a_read_a_step_a_sync_or_the_end():
    weight = proa.ones(400, requires_grad=True)
    weight.grad, optimizer = proa.ones(400), proa.optim.SGD([weight])
    with proa.lazy.enabled():
        for run in (proa.Tensor.tolist, lambda _: optimizer.step(), lambda _: proa.lazy.sync()):
            y = chain(proa.ones(400))
            assert _C.is_pending(y) and y.shape == (400,)
            run(y)
            assert not _C.is_pending(y)
        y = chain(y)
    assert not _C.is_pending(y) and not _C.is_pending(chain(y))


def test_a_changing_learning_rate_stops_compiling(impatient):
    net, x, counts = nn.Linear(30, 30), proa.rand(20, 30), []
    optimizer = proa.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    with proa.lazy.enabled(CPU):
        for step in range(12):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
            counts.append(impatient.compilations)
    assert 0 < counts[3] == counts[-1]


def test_a_loop_of_its_own_is_cut_into_steps(impatient):
    weight, x = proa.rand(30, 30, requires_grad=True), proa.rand(20, 30)
    with proa.lazy.enabled(CPU):
        for _ in range(20):
            (x @ weight).tanh().sum().backward()
            weight.data -= 0.1 * weight.grad
            weight.grad = None
        assert 1 <= impatient.compilations <= 2


def test_a_loop_that_takes_gradients_is_cut_into_steps(impatient):
    x = proa.rand(400, requires_grad=True)
    with proa.lazy.enabled(CPU):
        for _ in range(20):
            x.data -= 0.1 * proa.autograd.grad(chain(x).sum(), x)[0]
        assert 1 <= impatient.compilations <= 2


def test_a_scatter_into_a_large_table_copies_nothing(lazily):
    table, rows = proa.zeros(100_000, 8), proa.arange(50)
    with proa.profiler.profile() as profile, lazily():
        for step in range(3):
            table.index_add_(0, rows + step, proa.ones(50, 8))
    names = [event.name for event in profile.events()]
    assert names.count("scatter_add") == 3 and "copy_" not in names
    assert table.sum().item() == 1200


def test_nested_gradients_reach_the_compiler_unexpanded(impatient, monkeypatch):
    programs, lower = [], _programs.lower
    monkeypatch.setattr(_programs, "lower", lambda *a: programs.append(lower(*a)) or programs[-1])
    net, x = nn.Linear(2, 4), proa.rand(200, 2, requires_grad=True)
    with proa.lazy.enabled(CPU):
        (slope,) = proa.autograd.grad(net(x).tanh().sum(), x, create_graph=True)
        loss = slope.square().sum()
        del slope
        loss.item()
        loss.backward()
    assert [op.type for op in programs[-1].ops].count("grad") == 2
    assert len(programs[0].outputs) == 1  # not what the nodes saved


def test_a_read_before_backward_costs_no_second_program(impatient, monkeypatch):
    runs, begin_run = [], _programs.Structure.begin_run
    monkeypatch.setattr(
        _programs.Structure, "begin_run", lambda *a: runs.append(1) or begin_run(*a)
    )
    net, x = nn.Linear(30, 30), proa.rand(20, 30)
    with proa.lazy.enabled(CPU):
        for _ in range(3):
            runs.clear()
            net.zero_grad()
            loss = net(x).tanh().sum()
            loss.item()
            loss.backward()
            proa.lazy.sync()
    assert len(runs) == 1


@pytest.mark.parametrize("obstacle", ["an early read", "an in-place op", "another step"])
def test_a_forward_pass_that_has_run_is_not_repeated(impatient, obstacle):
    first, second, x = nn.Linear(30, 30), nn.Linear(30, 30), proa.rand(20, 30)

    def step():
        first.zero_grad()
        hidden = first(x).tanh()
        if obstacle == "an early read":
            hidden.sum().detach().item()
        if obstacle == "another step":
            second(hidden.detach()).sum().backward()
        loss = (hidden.exp() + 1).relu_().sum() if obstacle == "an in-place op" else hidden.sum()
        loss.item()
        loss.backward()
        return first.weight.grad.numpy()

    expected = step()
    with proa.lazy.enabled(CPU):
        step(), step()
        with proa.profiler.profile() as profile:
            np.testing.assert_allclose(step(), expected, rtol=1e-4)
    assert [event.name for event in profile.events()].count("tanh") == 1


def test_work_that_never_recurs_is_not_compiled():
    with proa.lazy.enabled(CPU):
        for size in range(2000, 2100):
            chain(proa.ones(size)).sum().item()
        assert proa.lazy._scope.programs_for(CPU).compilations == 0


def test_the_cache_is_bounded(impatient, monkeypatch):
    monkeypatch.setattr(_programs, "_MAX_STRUCTURES", 6)
    monkeypatch.setattr(_programs, "_MAX_PROGRAMS", 3)
    with proa.lazy.enabled(CPU):
        for size in range(300, 310):
            chain(proa.ones(size)).sum().item()
    networks = [structure.network for structure in impatient._structures.values()]
    assert (len(networks), len(list(filter(None, networks)))) == (6, 3)


def test_work_that_cannot_be_compiled_says_so(impatient, monkeypatch):
    monkeypatch.setattr(_programs, "lower", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="eager kernels"), proa.lazy.enabled(CPU):
        y = chain(proa.ones(400))
    assert proa.equal(y, chain(proa.ones(400)))


def test_a_loop_that_never_reads_stays_bounded(monkeypatch):
    monkeypatch.setattr(Programs, "patience", lambda *_: float("inf"))
    with proa.lazy.enabled():
        first = x = proa.zeros(4) + 1
        for _ in range(100_000):
            x = x + 1
        assert not _C.is_pending(first) and x[0].item() == 100_001
        array, before, most = np.ones(200_000, np.float32), _C.memory_stats()[0], 0
        total = proa.zeros(200_000)
        for _ in range(500):
            total += proa.from_numpy(array)
            most = max(most, _C.memory_stats()[0] - before)
    assert most < 320 << 20 and total[0].item() == 500


def test_nothing_is_left_behind(lazily):
    def train():
        net, x = nn.Linear(300, 4), proa.rand(200, 300, requires_grad=True)
        with lazily():
            (slope,) = proa.autograd.grad(net(x).tanh().sum(), x, create_graph=True)
            slope.square().sum().backward()

    train()
    gc.collect()
    before = _C.memory_stats()[0]
    train()
    gc.collect()
    assert _C.memory_stats()[0] == before


def test_a_late_error_names_its_line(lazily):
    table, kept = proa.rand(400), proa.ones(400)
    with lazily():
        picked = chain(table).gather(0, proa.arange(400) + 1)
        line = sys._getframe().f_lineno - 1
        kept += picked
        fine = chain(table)
        with pytest.raises(IndexError, match=f"test_running.py:{line}, in test_a_late"):
            proa.lazy.sync()
        with pytest.raises(IndexError, match="gather"):
            (picked * 2).sum().item()
    assert kept.sum().item() == 400 and proa.equal(fine, chain(table))


@pytest.mark.parametrize("ending", ["thread", "bad index", "second backward", "stale weight"])
def test_a_step_goes_wrong_after_many_that_were_compiled(impatient, ending):
    size = 300 + len(ending)  # passes are trusted by their shapes
    weight, index = proa.rand(size, requires_grad=True), proa.arange(size).flip(0)

    def loss_of(index):
        weight.grad = None
        return weight.sin().gather(0, index).square().sum()

    with proa.lazy.enabled(CPU):
        for _ in range(4):
            loss_of(index).backward()
            proa.lazy.sync()
        loss = loss_of(index + (ending == "bad index"))
        if ending == "stale weight":
            weight.detach().copy_(weight.detach())
            with pytest.raises(RuntimeError, match="modified in place"):
                loss.backward()
            return
        loss.backward()
        if ending == "bad index":
            with pytest.raises(IndexError, match="in loss_of"):
                weight.grad.tolist()
            return
        if ending == "second backward":
            with pytest.raises(RuntimeError, match="was freed"):
                loss.backward()
        else:
            thread = threading.Thread(target=weight.grad.tolist)
            thread.start()
            thread.join()
    assert proa.allclose(weight.grad, (2 * weight).sin(), atol=1e-6)


def test_an_unused_result_still_raises(lazily):
    with pytest.raises(ZeroDivisionError), lazily():
        proa.arange(400) // 0
    with pytest.raises(ValueError, match="probabilities"), lazily():
        nn.functional.binary_cross_entropy(proa.ones(400) * 2, proa.ones(400))


def test_enabled_decorates_a_function():
    @proa.lazy.enabled(CPU)
    def waits(depth):
        return (depth == 0 or waits(depth - 1)) and _C.is_pending(proa.ones(400))

    assert waits(2) and not _C.is_pending(proa.ones(400))


def test_shape_errors_are_not_late():
    with proa.lazy.enabled(), pytest.raises(proa.ShapeError):
        proa.ones(3) + proa.ones(4)


def test_unknown_backends_are_refused():
    with pytest.raises(ValueError, match="no backend 'abacus'"), proa.lazy.enabled(("abacus",)):
        pass


def test_threads_share_waiting_tensors(lazily):
    x, results = proa.rand(40_000), {}

    def work(number, is_lazy):
        with lazily() if is_lazy else proa.no_grad():
            results[number] = [chain(shared, number).sum().item() for _ in range(10)]

    with lazily():
        shared = chain(x)
        threads = [threading.Thread(target=work, args=(n, n % 2)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for number in range(4):
        expected = chain(chain(x), number).sum().item()
        assert results[number] == pytest.approx([expected] * 10, rel=1e-5)


def test_files_forks_and_loaders(tmp_path):
    with proa.lazy.enabled():
        x = proa.arange(12.0) * 2
        proa.save({"x": x + 1}, tmp_path / "x.pt")
        y = x + 2
        if (child := os.fork()) == 0:
            os._exit(int(y[3].item()))
        batches = list(DataLoader(TensorDataset(x + 3), batch_size=6, num_workers=1))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8
    assert proa.load(tmp_path / "x.pt")["x"].tolist() == list(range(1, 24, 2))
    assert proa.cat([batch for (batch,) in batches]).tolist() == list(range(3, 26, 2))


def test_exec_runs_a_script_lazily(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import proa, torch\nx = torch.arange(3)\nprint(proa._C.is_pending(x))\ny = x // 0\n"
    )
    command = [sys.executable, "-m", "proa", "exec", "--lazy", str(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "True\n")
    assert "ZeroDivisionError" in done.stderr and "script.py:4" in done.stderr
