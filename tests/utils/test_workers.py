import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import proa
from proa.utils.data import DataLoader, get_worker_info
from tests.utils.datasets import Computed, Counting, DiesOnArrival, draws, process, slow_start


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def forked(dataset, batch_size=None, **options):
    return DataLoader(dataset, batch_size, num_workers=2, multiprocessing_context="fork", **options)


def test_results_keep_their_order_unless_told_not_to():
    assert list(forked(Computed(slow_start, 8))) == list(range(8))
    assert sorted(forked(Computed(slow_start, 8), in_order=False)) == list(range(8))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_ahead_only_so_far(method):
    context = multiprocessing.get_context(method)
    counter = context.Value("i", 0)
    options = {"num_workers": 2, "prefetch_factor": 3, "multiprocessing_context": context}
    proa.set_default_dtype(proa.float64)
    try:
        batches = iter(DataLoader(Counting(counter), 2, **options))
    finally:
        proa.set_default_dtype(proa.float32)
    deadline = time.monotonic() + 60
    while counter.value < 12 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)
    assert counter.value == 12
    joined = proa.cat(list(batches))
    assert joined.dtype is proa.float64 and joined[:, 0].tolist() == list(range(20))


def test_each_worker_and_pass_has_its_own_random_numbers():
    def passes():
        loader = forked(Computed(draws, 4), generator=proa.Generator())
        return [number for _ in range(2) for sample in loader for number in sample]

    numbers = passes()
    assert numbers == passes() and len(set(numbers)) == 24


def test_the_shuffle_does_not_depend_on_the_workers():
    def orders(**options):
        proa.manual_seed(0)
        loader = DataLoader(range(20), None, shuffle=True, **options)
        return list(loader), list(loader)

    assert orders() == orders(num_workers=2) == orders(num_workers=1, persistent_workers=True)


def test_worker_info_and_init():
    def init(number):
        info = get_worker_info()
        facts = [number, info.num_workers, info.seed == proa.initial_seed(), proa.get_num_threads()]
        info.dataset.function = lambda _: facts

    assert list(forked(Computed(None, 2), worker_init_fn=init)) == [[0, 2, 1, 1], [1, 2, 1, 1]]
    assert get_worker_info() is None


def test_persistent_workers_outlive_a_pass():
    loader = forked(Computed(lambda i: (i, os.getpid()), 6), persistent_workers=True)
    whole = list(loader)
    next(abandoned := iter(loader))
    assert list(loader) == whole
    with pytest.raises(RuntimeError, match="a later pass"):
        next(abandoned)
    loader = forked(Computed(process, 2))
    assert set(loader).isdisjoint(loader)


def test_large_orders_and_batches_do_not_block_each_other():
    loader = forked(range(600_000), 100_000, collate_fn=np.array, timeout=60)
    assert np.array_equal(np.concatenate(list(loader)), np.arange(600_000))


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: {}["label"], KeyError, "label"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (lambda: (_ for _ in ()).throw(NeedsTwo("a", "b")), RuntimeError, "NeedsTwo: ab"),
        (lambda: (_ for _ in ()), TypeError, "cannot pickle"),
    ],
)
def test_an_exception_arrives_in_its_batchs_place(fault, kind, message):
    batches = iter(forked(Computed(lambda i: fault() if i == 1 else i, 4)))
    assert next(batches) == 0
    with pytest.raises(kind, match=rf"(?s){message}.*worker 1:\nTraceback"):
        next(batches)
    assert list(batches) == [2, 3]


def test_a_failed_init_is_reported():
    with pytest.raises(ZeroDivisionError):
        list(forked(range(4), worker_init_fn=lambda number: 1 / number))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: os._exit(7), "exit code 7"), (lambda: signal.raise_signal(signal.SIGKILL), "killed")],
)
def test_a_death_is_reported_even_while_waiting_for_another_worker(fault, message):
    with pytest.raises(RuntimeError, match=f"worker 1 .*{message}"):
        list(forked(Computed(lambda i: fault() if i else time.sleep(600), 2)))


def test_a_spawned_worker_that_dies_early_is_reported():
    with pytest.raises(RuntimeError, match="exit code 3"):
        list(DataLoader(DiesOnArrival(None, 2), num_workers=1, multiprocessing_context="spawn"))


def test_timeout():
    batches = iter(forked(Computed(lambda _: time.sleep(600), 1), timeout=0.1))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.1 seconds"):
        next(batches)
    with pytest.raises(RuntimeError, match="lost its workers"):
        next(batches)


def test_leaving_a_loop_stops_its_workers():
    for pid in forked(Computed(process, 1000)):  # noqa: B007
        break
    assert pid not in [child.pid for child in multiprocessing.active_children()]


@pytest.mark.parametrize("ending", ["pass", "signal.raise_signal(signal.SIGKILL)"])
def test_workers_end_with_the_main_process(ending):
    script = f"""import signal, proa
batches = iter(proa.utils.data.DataLoader(range(99), num_workers=2, multiprocessing_context="fork"))
print(next(batches).tolist(), flush=True)
{ending}"""
    # The workers inherit the pipes, so these reach their end only once every worker has.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (result.stdout, result.stderr) == (b"[0]\n", b"")
