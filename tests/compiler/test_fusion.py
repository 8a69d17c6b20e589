"""Loops outside tiles: what shares one, and that it computes the right thing."""

import itertools
import math

import numpy as np
import pytest

from proa import ir, runtime
from proa.ir import ops
from proa.rules import dtypes
from tests.compiler.harness import (
    assert_match,
    calls,
    check,
    compiled_kernels,
    library_ops,
    run,
    tensor,
    threads,
)


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def test_a_chain_with_broadcasts_reshapes_and_several_results_is_one_loop():
    def chain(x, bias, scale):
        hidden = ops.tanh(ops.add(x, bias))
        return hidden, ops.mul(ops.reshape(ops.exp(hidden), (7, 5, 4)), scale)

    net = check(chain, normal(7, 20), normal(20), normal(7, 1, 1))
    assert len(calls(net)) == 1
    assert net.arena_bytes == 0


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (2,), (7,), (9, 1), (10000, 20)])
def test_sizes(shape):
    x, row = normal(*shape), normal(*shape[-1:], seed=1)
    check(lambda x, row: ops.mul(ops.add(x, row), x), x, row)
    check(lambda x: (ops.sum(x), ops.prod(ops.sign(x))), x, tolerance=1e-4)


def test_no_lane_reaches_past_a_view():
    """Zeros surround the divisors, so a stray read would raise."""
    for count in range(1, 20):
        divisors = np.zeros((3, count + 2), np.int32)
        divisors[:, 1:-1] = 3
        (total,), _ = run(
            lambda d, n=count: ops.sum(ops.floor_divide(7, ops.slice(d, 1, 1, n + 1))), divisors
        )
        assert total == 6 * count


@pytest.mark.parametrize("shape", [(5, 3, 17), (40, 33, 2), (2, 300, 130)])
def test_reductions_over_any_axes(shape):
    x = normal(*shape, dtype=np.float64)
    subsets = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
    for axes in subsets:
        found, _ = run(
            lambda x, axes=axes: (
                ops.sum(x, axes),
                ops.prod(ops.add(ops.mul(x, 0.01), 1), axes),
                ops.amax(x, axes, True),
                ops.amin(x, axes),
                ops.sum(ops.gt(x, 0), axes),
            ),
            x,
        )
        expected = [x.sum(axes), (x * 0.01 + 1).prod(axes), x.max(axes, keepdims=True), x.min(axes)]
        assert_match(found, [*map(np.asarray, expected), np.asarray((x > 0).sum(axes))], 1e-12)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=lambda dtype: dtype.name)
def test_reductions_of_every_dtype(dtype):
    def reduce(x):
        x = ops.cast(x, dtype)
        return [op(x, (axis,)) for op in (ops.sum, ops.amax, ops.amin) for axis in (0, 1)]

    check(reduce, np.random.default_rng(0).integers(-3, 4, (37, 21)))


def test_an_extreme_keeps_nan():
    x = normal(50, 19)
    x[49, 18] = x[0, 3] = np.nan
    check(lambda x: [op(x, axes) for op in (ops.amax, ops.amin) for axes in ((0,), (1,), ())], x)


@pytest.mark.parametrize(
    "shape, axis", [((6_000_000,), 0), ((3_000_000, 2), 0), ((2, 3_000_000), 1)]
)
def test_long_float32_sums_are_accurate_at_any_thread_count(shape, axis):
    x = np.random.default_rng(0).random(shape, np.float32)
    (first,), _ = run(lambda x: ops.sum(x, (axis,)), x)
    np.testing.assert_allclose(first, x.sum(axis, np.float64), 2e-7)
    with threads(3):
        (second,), _ = run(lambda x: ops.sum(x, (axis,)), x)
    np.testing.assert_array_equal(first, second)


def test_a_reduction_shares_the_loop_of_its_producer():
    def moments(x):
        y = ops.exp(x)
        return y, ops.sum(y, (1,)), ops.amax(ops.mul(y, y), (1,))

    assert len(calls(check(moments, normal(100, 50), tolerance=1e-6))) == 1


def test_a_cheap_value_is_recomputed_and_a_costly_one_is_stored():
    def centered(producer):
        return lambda x: ops.sub(producer(x), ops.sum(producer(x), (1,), True))

    x = normal(64, 256)
    assert check(centered(ops.square), x, tolerance=1e-6).arena_bytes < x.nbytes / 8
    assert check(centered(ops.tanh), x, tolerance=1e-5).arena_bytes >= x.nbytes


@pytest.mark.parametrize(
    "start, step, count", [(0, 1, 2), (2, 1, 7), (1, 3, 3), (8, 2, 1), (4, 1, 0)]
)
def test_slice_scatter(start, step, count):
    x, source = normal(4, 9, 3), normal(4, count, 3, seed=1)
    (found,), _ = run(lambda x, s: ops.slice_scatter(x, ops.neg(s), 1, start, step), x, source)
    x[:, start : start + count * step : step] = -source
    np.testing.assert_array_equal(found, x)


def test_cat_writes_its_parts_in_place():
    def join(a, b):
        return ops.cat([ops.exp(a), ops.full((9, 2), 3, dtypes.int32), b], 1)

    assert check(join, normal(9, 11), normal(9, 0)).arena_bytes == 0


def test_strided_inputs_and_repeated_results():
    x = normal(6, 10, 8).transpose(2, 0, 1)[::2, :, 1:]
    check(lambda x: (y := ops.abs(x), y, x, ops.permute(y, (1, 2, 0)), ops.clone(x)), x)


def test_ops_that_jit_leaves_go_to_cpu_with_a_reason():
    def mixed(x, w):
        return ops.exp(ops.log_softmax(ops.matmul(ops.abs(x), w), 1))

    net = check(mixed, normal(3, 600), normal(600, 600))
    assert library_ops(net) == ["matmul", "log_softmax"]
    assert {refusal.op_type for refusal in net.fallbacks} == {"matmul", "log_softmax"}


def test_alone_it_takes_a_fused_op_as_its_parts():
    x = normal(5, 30, dtype=np.float64)
    found, _ = run(lambda x: ops.softmax(x, 1), x, backends=("jit",))
    assert_match(found, [np.exp(x) / np.exp(x).sum(1, keepdims=True)], 1e-14)


def test_a_workload_can_be_made_by_hand():
    jit = runtime.get_backend("jit")
    source, target = jit.create_handle((3,), dtypes.int32), jit.create_handle((3,), dtypes.int32)
    source.upload([1, -2, 3])
    data = runtime.QueueDescriptorWithParameters([source], [target], runtime.NegDescriptor())
    jit.create_workload(data).execute()
    assert target.download().numpy().tolist() == [-1, 2, -3]


def test_a_new_batch_size_compiles_nothing():
    def loss(x, bias):
        y = ops.tanh(ops.add(x, bias))
        return ops.mean(ops.square(y)), ops.sum(y, (0,)), ops.amax(y, (1,))

    check(loss, normal(100, 20), normal(20), tolerance=1e-5)
    before = compiled_kernels()
    for batch in (33, 64, 1001, 20000):
        check(loss, normal(batch, 20), normal(20), tolerance=1e-5)
    assert compiled_kernels() == before


def test_a_long_chain_is_cut_into_loops_of_bounded_size():
    def chain(x):
        y = x
        for _ in range(2000):
            y = ops.add(ops.mul(y, 0.5), x)
        return y

    net = check(chain, normal(10))
    assert max(len(call.kernel.body) for call in calls(net)) < 2000


def random_step(rng, values):
    """One more op on some of `values`. All are small integers in float64, so sums are exact."""
    x = values[-1 - min(rng.geometric(0.4) - 1, len(values) - 1)]
    axis = int(rng.integers(x.ndim)) if x.ndim else None
    match rng.choice(["map"] * 4 + ["reduce", "reshape", "permute", "slice", "expand", "join"]):
        case "reduce" if axis is not None and 0 not in x.shape:
            axes = tuple(d for d in range(x.ndim) if d == axis or rng.random() < 0.3)
            return rng.choice([ops.sum, ops.amax])(x, axes, bool(rng.integers(2)))
        case "reshape" if 0 not in x.shape:
            size = math.prod(x.shape)
            first = int(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
            return ops.reshape(x, (first, size // first))
        case "permute":
            return ops.permute(x, tuple(rng.permutation(x.ndim).tolist()))
        case "slice" if axis is not None:
            return ops.slice(x, axis, int(rng.integers(2)), 1000, int(rng.integers(1, 3)))
        case "expand" if x.ndim < 4:
            return ops.expand(x, (int(rng.integers(1, 4)), *x.shape))
        case "join" if axis is not None:
            if rng.random() < 0.5:
                return ops.cat([x, ops.neg(x)], axis)
            return ops.slice_scatter(x, ops.abs(ops.slice(x, axis, 1, 1000, 2)), axis, 0, 2)
    others = [y for y in values if y.ndim <= x.ndim and broadcasts(y.shape, x.shape)]
    others += [ops.iota(x.shape[-1])] if x.ndim else []
    y = others[rng.integers(len(others))]
    return (
        ops.fmod(ops.mul(x, y), 7) if rng.random() < 0.3 else rng.choice([ops.add, ops.sub])(x, y)
    )


def broadcasts(shape, target):
    return all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 6, 10, 17], rng.integers(1, 4)).tolist())
    inputs = [rng.integers(-4, 5, shape[d:]).astype(np.float64) for d in (0, 0, -1)]
    program = ir.Program(inputs=[ir.Value(x.shape, dtypes.float64) for x in inputs])
    values = list(program.inputs[::-1])
    with ir.Builder(program):
        for _ in range(25):
            values.append(random_step(rng, values))
            if rng.random() < 0.1 and values[-1].ndim and 0 not in values[-1].shape:
                position = ops.argmax(values[-1], 0, True)
                values.append(ops.add(values[-1], position))
    program.outputs = [v for v in values if rng.random() < 0.2] + values[-1:]
    found, expected = (
        [x.numpy() for x in runtime.load(program, backends).execute(list(map(tensor, inputs)))]
        for backends in (("jit", "cpu"), ("cpu",))
    )
    assert_match(found, expected, 0)
