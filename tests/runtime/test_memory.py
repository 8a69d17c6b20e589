import itertools
import random

import numpy as np

from proa.ir import ops
from proa.runtime._memory import ALIGNMENT, Lifetime, place
from tests.runtime.programs import draw, on_cpu


def test_live_buffers_never_overlap():
    rng = random.Random(0)
    for _ in range(50):
        starts = [rng.randrange(30) for _ in range(40)]
        lives = [Lifetime(rng.randrange(2000), s, s + rng.randrange(8)) for s in starts]
        offsets, size = place(lives)
        for life, offset in zip(lives, offsets, strict=True):
            assert offset % ALIGNMENT == 0 and offset + life.nbytes <= size
        for (a, at), (b, bt) in itertools.combinations(zip(lives, offsets, strict=True), 2):
            if a.first <= b.last and b.first <= a.last and a.nbytes and b.nbytes:
                assert at + a.nbytes <= bt or bt + b.nbytes <= at


def test_neighbouring_gaps_merge():
    lives = [Lifetime(64, 0, 1), Lifetime(64, 0, 2), Lifetime(64, 0, 1), Lifetime(192, 3, 3)]
    assert place(lives)[1] == 192


def test_a_chain_needs_two_buffers():
    def chain(_, x):
        for _ in range(20):
            x = ops.sin(x)
        return x

    assert on_cpu(chain, x=(1024,)).arena_bytes == 2 * 4096


def test_a_result_is_computed_in_its_own_tensor():
    net = on_cpu(lambda _, x: ops.reshape(ops.exp(x), (4, 8)), x=(32,))
    assert net.arena_bytes == 0


def test_a_view_keeps_its_base_alive():
    def function(_, x):
        tail = ops.slice(ops.exp(x), 0, 32, 64)
        return ops.add(tail, ops.sum(ops.sin(ops.cos(ops.neg(x)))))

    x = draw(64)
    (result,) = on_cpu(function, x=(64,)).run({"x": x}).values()
    expected = np.exp(x)[32:] + np.sin(np.cos(-x)).sum()
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)
