"""Random ops give the CPU's draws."""

import numpy as np
import pytest

from proa.ir import ops
from proa.rules import dtypes
from tests.opencl.devices import backend_like, check

pytestmark = pytest.mark.oclgrind
STATE = np.array([-0x1234_5678_9ABC_DEF1, (5 << 32) + 7])


@pytest.mark.parametrize(
    "dtype",
    [dtypes.float32]
    + [
        pytest.param(dtype, marks=pytest.mark.slow)
        for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float64)
    ],
    ids=str,
)
def test_floats(dtype):
    def draw(state):
        return [op(state, (7, 149), dtype) for op in (ops.random_uniform, ops.random_normal)]

    check(backend_like("cpu" if dtype is dtypes.float64 else "embedded"), draw, STATE)


def test_integers():
    def draw(state):
        # A quarter of the words are drawn again for the second range.
        ranges = [(-3, 10), (-(1 << 63), 1 << 62)]
        integers = [ops.random_integers(state, (301,), *bounds) for bounds in ranges]
        return *integers, ops.random_permutation(state, 301), ops.random_permutation(state, 0)

    check(backend_like("cpu"), draw, STATE)
