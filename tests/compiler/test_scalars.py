"""Every elementwise op and every cast gives the bits that its eager kernel gives."""

import itertools

import numpy as np
import pytest

import proa
from proa import ir
from proa.ir import ops
from proa.rules import dtypes
from proa.rules._generated.scalar_ops import ELEMENTWISE
from proa.rules.types import Type
from tests.compiler.harness import check, library_ops, run

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-40, 6e-8, 65519.0, 65520.0, 1e9, -3e18, 1e30]
SPECIAL += [np.inf, -np.inf, np.nan, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 300.7, -129.2]


def sample(dtype, seed, count=77):
    rng = np.random.default_rng(seed)
    if dtype.is_floating_point:
        numbers = rng.permutation(np.concatenate([SPECIAL, 3 * rng.standard_normal(count)])[:count])
    elif dtype is dtypes.bool_:
        numbers = rng.random(count) < 0.5
    else:
        numbers = rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count) | 1
    return proa._C_ops.cast(proa.from_numpy(numbers), dtype)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=lambda dtype: dtype.name)
def test_elementwise_ops(dtype):
    names = [name for name, op in ELEMENTWISE.items() if dtypes.compute_dtype(dtype) in op.dtypes]

    def every_op(mask, *operands):
        results = []
        for name in names:
            remaining = itertools.cycle(operands)
            arguments = [
                mask if type_ is Type.MASK else 0.75 if type_ is Type.FLOAT else next(remaining)
                for _, type_ in ir.OPS[name].arguments
            ]
            results.append(ir.OPS[name].make(*arguments))
        return results

    net = check(every_op, sample(dtypes.bool_, 0), *[sample(dtype, seed) for seed in (1, 2, 3)])
    assert library_ops(net) == []


@pytest.mark.parametrize("source", dtypes.ALL, ids=lambda dtype: dtype.name)
def test_casts(source):
    check(lambda x: [ops.cast(x, target) for target in dtypes.ALL], sample(source, 0, 501))


def test_every_float16_survives_a_round_trip():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    (wide, back), _ = run(lambda x: (ops.cast(x, dtypes.float32), ops.neg(x)), halves)
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    np.testing.assert_array_equal(back, -halves)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_short_floats_are_rounded_after_each_op(dtype):
    check(lambda a, b: ops.sub(ops.add(ops.mul(a, 0.1), b), b), sample(dtype, 0), sample(dtype, 1))


def test_mixed_dtypes_and_numbers_promote():
    def mixed(*xs):
        pairs = [ops.add(a, b) for a, b in zip(xs, xs[3:] + xs[:3], strict=True)]
        return pairs + [op(x, number) for x in xs for op, number in ((ops.mul, 1 / 3), (ops.lt, 2))]

    check(mixed, *[sample(dtype, 0) for dtype in dtypes.ALL])


@pytest.mark.parametrize("size", [1, 3, 9, 100_001])
def test_only_a_real_zero_divisor_raises(size):
    a, b = np.full(size, -7), np.full(size, 2)
    (quotient,), net = run(ops.floor_divide, a, b)
    assert (quotient == -4).all()
    b[-1] = 0
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        net.execute([proa.from_numpy(a), proa.from_numpy(b)])


def test_a_fill_value_out_of_range_is_refused_as_in_eager_mode():
    with pytest.raises(ValueError, match="cannot hold"):
        run(lambda: ops.full((3,), 300, dtypes.int8))
