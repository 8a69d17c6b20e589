"""Memory stays flat over long runs. Cycles through eager graphs are tested in tests/autograd."""

import ctypes
import gc
import itertools
import sys
import warnings
import weakref

import pytest

import proa
from proa import _C, static
from tests.endurance.harness import MODES, Trainer, drawn, isolated, network, slope_loss

MIB = 1 << 20
slow = pytest.mark.slow


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "heap free_chunks fast maps mapped top fast_bytes used free spare".split()  # noqa: SIM905
    ]


def heap_bytes():
    """What is allocated and not freed. Unlike the resident size, it shows a leak of a few bytes."""
    gc.collect()
    read = ctypes.CDLL(None).mallinfo2
    read.restype = MallocInfo
    # Python's small objects lie elsewhere, and take at least 16 bytes each.
    total = read().used + read().mapped + 16 * sys.getallocatedblocks()
    return total - _C.memory_stats()[1]  # the allocator's cache has a test of its own


def code_bytes():
    with open("/proc/self/maps") as maps:
        anonymous = [line.split() for line in maps if len(line.split()) == 5]
    spans = [fields[0].split("-") for fields in anonymous if "x" in fields[1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def assert_flat(work, items, settling, most):
    """Counts the bytes gained after the first `settling` items, by which caches should be full."""
    items = iter(items)
    work(itertools.islice(items, settling))
    before = heap_bytes() + code_bytes()
    work(items)
    gained = heap_bytes() + code_bytes() - before
    assert gained < most, f"{gained} bytes more after {work}"


@pytest.mark.parametrize("steps", [1000, pytest.param(20_000, marks=slow)])
@isolated
def test_many_steps(steps):
    points = drawn(32, 2)
    for mode in MODES:
        assert_flat(Trainer(mode).train, itertools.repeat(points, steps + 500), 500, 16_000)


@isolated
def test_eager_keeps_little_of_a_thousand_sizes():
    largest = 100 * MIB
    for number in range(1000):
        proa.empty(largest * (number + 1) // 1000, dtype=proa.uint8)
    _, cached = _C.memory_stats()
    assert cached < 5 * largest


@slow
@pytest.mark.parametrize("mode", MODES)
@isolated
def test_a_thousand_batch_sizes(mode):
    # Each comes often enough to be compiled.
    batches = (drawn(size, 2) for size in range(1200, 200, -1) for _ in range(3))
    with warnings.catch_warnings(action="ignore", category=proa.jit.CaptureWarning):
        assert_flat(Trainer(mode).train, batches, 1500, MIB / 2)


@slow
@isolated
def test_a_thousand_shapes_of_a_symbolic_network():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None, None], proa.float32)
        y = ((x - x.mean(0)).tanh() * x.amax(1, keepdim=True)).sum(1)
    executor = static.Executor()

    def run(shapes):
        for shape in shapes:
            executor.run(program, feed={"x": drawn(*shape)}, fetch_list=[y])

    assert_flat(run, [(1100 - i, 2 + i % 500) for i in range(1000)], 500, MIB)


@slow
@isolated
def test_the_code_of_dropped_functions_is_unloaded():
    from proa.compiler.llvm import _link

    _link._MOST_IDLE_KERNELS = 10
    kept, x = proa.compile(lambda x: x.sin() * 3), drawn(100)
    expected = kept(x)

    def run(numbers):
        for number in numbers:
            # The bits choose the ops, so that no two functions share their code.
            def function(x, number=number):
                for bit in range(8):
                    x = x.abs() - 1 if number >> bit & 1 else x * x
                return x

            assert proa.equal(proa.compile(function)(x), function(x))
            if number % 8 == 6:
                gc.collect()

    assert_flat(run, range(64 + 96), 64, MIB / 3)
    assert proa.equal(kept(x), expected)


class Doubled(proa.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


@pytest.mark.parametrize("mode", MODES)
def test_a_model_that_holds_its_own_step_is_collected(mode):
    def cycles():
        net = network()
        net.trainer = trainer = Trainer(mode, net)
        net.register_forward_hook(lambda module, _, output: Doubled.apply(output))
        trainer.train([drawn(8, 2)] * 4)
        net[0].weight.register_hook(lambda grad: grad * net[2].weight.sum())
        # The graph of a compiled call leads back to the function.
        net.loss = proa.compile(net, backends=("cpu",))(drawn(8, 2)) + slope_loss(net, drawn(8, 2))
        return [weakref.ref(x) for x in (net, *net.parameters(), net.loss, trainer.step)]

    references = cycles()
    gc.collect()
    assert not [x for reference in references if (x := reference()) is not None]
