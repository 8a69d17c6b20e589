"""Generated kernels, as they are scheduled for each kind of device, against the eager ones."""

import itertools
import re

import numpy as np
import pytest

import proa
from proa import ir, runtime
from proa.backends.opencl import _fused
from proa.compiler import opencl
from proa.ir import ops
from proa.rules import dtypes
from proa.rules._generated.scalar_ops import ELEMENTWISE
from proa.rules.types import Type
from tests.compiler.harness import assert_match, run, tensor
from tests.compiler.test_fusion import normal, random_step
from tests.compiler.test_scalars import SPECIAL, sample
from tests.opencl.devices import KINDS, backend_like, check, launches, new_backend

slow, oclgrind = pytest.mark.slow, pytest.mark.oclgrind
on_cpu_and_gpu = pytest.mark.parametrize("kind", ["cpu", "gpu"])
on_three_kinds = pytest.mark.parametrize("kind", ["cpu", "gpu", pytest.param("mobile", marks=slow)])


def for_dtypes(*quick):
    cases = [pytest.param(d, id=d.name, marks=[slow] * (d not in quick)) for d in dtypes.ALL]
    return pytest.mark.parametrize("dtype", cases)


@oclgrind
@on_three_kinds
def test_a_chain_with_broadcasts_and_several_results_is_one_kernel(kind, every_candidate):
    def chain(x, bias, scale):
        hidden = ops.tanh(ops.add(x, bias))
        return hidden, ops.mul(ops.reshape(ops.exp(hidden), (7, 5, 20)), scale)

    for _ in every_candidate():
        net = check(backend_like(kind), chain, normal(7, 100), normal(100), normal(7, 1, 1))
    assert len(launches(net)) == 1


@on_cpu_and_gpu
@for_dtypes()
def test_every_elementwise_op_gives_the_eager_bits(kind, dtype):
    names = [name for name, op in ELEMENTWISE.items() if dtypes.compute_dtype(dtype) in op.dtypes]
    if dtype.itemsize == 2 and dtype.is_floating_point:
        names = names[::8]  # which differ from float32's only in their loads and stores
    # Beyond their fast range these call the driver's function, and eager mode the C library's.
    from_libm = [name for name in names if name in ("sin", "cos", "tan")]

    def apply(names, mask, *operands):
        results = []
        for name in names:
            remaining = itertools.cycle(operands)
            arguments = [
                mask if type_ is Type.MASK else 0.75 if type_ is Type.FLOAT else next(remaining)
                for _, type_ in ir.OPS[name].arguments
            ]
            results.append(ir.OPS[name].make(*arguments))
        return results

    inputs = [sample(dtypes.bool_, 0, 521), *[sample(dtype, seed, 521) for seed in (1, 2, 3)]]
    exact = [name for name in names if name not in from_libm]
    check(backend_like(kind), lambda *x: apply(exact, *x), *inputs)
    if from_libm:
        tolerance = 4 * proa.finfo(dtype).eps
        check(backend_like(kind), lambda *x: apply(from_libm, *x), *inputs, tolerance=tolerance)


@pytest.mark.parametrize("count", [1000, 1001], ids=["vectors", "scalars"])
def test_whole_quotients_and_roots_are_exact_where_the_device_rounds_them_badly(count):
    backend = new_backend(**KINDS["mobile"], identity="PoCL, some ulp off")
    compile_ = backend.device.programs._compile

    def compile_badly(text):
        text = text.replace("(a) / (b)", "((a) * (1 / (b)))")
        return compile_(re.sub(r"\bsqrt\(a\)", "(sqrt(a) * (1 - FLT_EPSILON))", text))

    backend.device.programs._compile = compile_badly

    def divide(x, y):
        divisions = (ops.div, ops.floor_divide, ops.trunc_divide, ops.fmod, ops.remainder)
        return [ops.sqrt(ops.mul(x, y)), *[op(x, y) for op in divisions]]

    y = np.arange(count, dtype=np.float32)
    x = y * np.resize(np.float32([1, 4, 9, -1]), count)
    x[:6], y[:6] = [0, -0.0, 1, np.inf, 4, np.nan], [0, 1, 0, 1, np.inf, 1]
    check(backend, divide, x, y)


@oclgrind
@on_cpu_and_gpu
@for_dtypes(dtypes.float32)
def test_casts(kind, dtype):
    x = sample(dtype, 0, 521)
    check(backend_like(kind), lambda x: [ops.cast(x, target) for target in dtypes.ALL], x)


@oclgrind
@on_three_kinds
@pytest.mark.parametrize("shape", [(5, 7, 37), pytest.param((67, 33, 3), marks=slow)])
def test_reductions_over_any_axes(kind, shape):
    def reduce(x):
        subsets = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
        return [op(x, axes) for axes in subsets for op in (ops.sum, ops.amax)]

    # Sums of small integers are exact in any order.
    x = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
    check(backend_like(kind), reduce, x)


@slow
@oclgrind
@on_cpu_and_gpu
@pytest.mark.parametrize("shape, axis", [((9001,), 0), ((9001, 2), 0)])
def test_a_long_reduction_takes_two_passes(kind, shape, axis, every_candidate):
    x = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
    for _ in every_candidate():
        net = check(backend_like(kind), lambda x: ops.sum(ops.sign(ops.erf(x)), (axis,)), x)
    assert len(launches(net)) == 2


@oclgrind
@on_cpu_and_gpu
@for_dtypes()
def test_reductions_of_every_dtype(kind, dtype):
    def reduce(x):
        x = ops.cast(x, dtype)
        return [op(x, (axis,)) for op in (ops.sum, ops.amax, ops.amin) for axis in (0, 1)]

    check(backend_like(kind), reduce, np.random.default_rng(0).integers(-3, 4, (37, 21)))


@on_cpu_and_gpu
def test_reductions_keep_infinities_and_nan(kind):
    x = np.ones((50, 19), np.float32)
    x[49, 18], x[0, 3], x[1, 3], x[7, 7] = np.nan, np.inf, -np.inf, np.inf
    check(
        backend_like(kind), lambda x: [f(x, (d,)) for f in (ops.sum, ops.amax) for d in (0, 1)], x
    )


@pytest.mark.parametrize("kind", ["cpu", "mobile"])
@pytest.mark.parametrize(
    "shape, axis",
    [
        ((5_000_000,), 0),
        *[pytest.param(*x, marks=slow) for x in (((3 << 20, 2), 0), ((2, 3 << 20), 1))],
    ],
)
def test_long_float32_sums_are_accurate(kind, shape, axis):
    for x in (np.random.default_rng(0).random(shape, np.float32), np.full(shape, 0.1, np.float32)):
        (total,), _ = run(lambda x: ops.sum(x, (axis,)), x, backends=(backend_like(kind),))
        np.testing.assert_allclose(total, x.sum(axis, np.float64), 3e-7)


@oclgrind
@on_three_kinds
def test_views_joins_and_empty_tensors(kind):
    def move(x, nothing):
        turned = ops.slice(ops.permute(x, (2, 0, 1)), 0, 1, 100, 2)
        joined = ops.cat([ops.neg(turned), ops.full((11, 9, 2), 3, dtypes.float32)], 2)
        return joined, turned, x, ops.sum(nothing, (1,)), ops.exp(nothing), joined

    check(backend_like(kind), move, normal(9, 7, 23), normal(3, 0))


@oclgrind
@on_cpu_and_gpu
def test_only_a_real_zero_divisor_raises(kind):
    a, b = np.full((3, 203), -7, np.int32), np.zeros((3, 205), np.int32)
    b[:, 1:-1] = 2
    net = check(backend_like(kind), lambda a, b: ops.floor_divide(a, ops.slice(b, 1, 1, 204)), a, b)
    good = [tensor(a), tensor(b.copy())]
    b[-1, -2] = 0
    with pytest.raises(ZeroDivisionError, match=r"^floor_divide: integer division by zero"):
        net.execute([tensor(a), tensor(b)])
    assert (net.execute(good)[0].numpy() == -4).all()


@on_cpu_and_gpu
def test_a_new_batch_size_builds_nothing(kind):
    def loss(x, bias):
        y = ops.tanh(ops.add(x, bias))
        return ops.mean(ops.square(y)), ops.sum(y, (0,)), ops.amax(y, (1,))

    backend = backend_like(kind)
    check(backend, loss, normal(3000, 20), normal(20), tolerance=1e-5)
    before = backend.device.programs.builds
    for batch in (2001, 4096, 9999):
        check(backend, loss, normal(batch, 20), normal(20), tolerance=1e-5)
    assert backend.device.programs.builds == before


@oclgrind
@on_cpu_and_gpu
def test_positions_of_64_bits(kind, monkeypatch):
    monkeypatch.setattr(opencl._schedule, "NARROW_LIMIT", 100)
    x = np.arange(31.0 * 41, dtype=np.float32).reshape(31, 41)
    net = check(backend_like(kind), lambda x: ops.sum(ops.slice(x, 1, 1, 100, 2), (0,)), x)
    assert "long a0" in launches(net)[0].source


def test_a_loop_is_cut_where_its_arguments_would_not_fit():
    def many(*xs):
        return [ops.add(x, y) for x, y in itertools.pairwise(xs)]

    backend = backend_like("embedded")
    net = check(backend, many, *[normal(5, seed=seed) for seed in range(30)])
    assert all(8 * len(x.arguments) <= backend.device.max_argument_bytes for x in launches(net))


@pytest.mark.parametrize("axis", [0, 1])
def test_groups_shrink_to_a_limit_that_is_known_only_after_the_build(axis, monkeypatch):
    roomy = _fused.target_of(backend_like("gpu").device)
    monkeypatch.setattr(_fused, "target_of", lambda device: roomy)
    monkeypatch.setattr(backend_like("gpu").device, "max_group_size", 4)
    x = np.arange(3000.0, dtype=np.float32).reshape(30, 100)
    net = check(backend_like("gpu"), lambda x: ops.sum(x, (axis,)), x)
    assert launches(net)[0].local_size[0] == 256


@oclgrind
def test_single_numbers_of_a_lacking_dtype_are_read_as_words():
    def scale(x, factor, count):
        return ops.mul(x, factor), ops.add(x, count), ops.mul(x, 1 / 3)

    x = np.ones(3, np.float32)
    net = check(backend_like("embedded"), scale, x, np.float64(0.1), np.int64(-(1 << 24) - 1))
    halfway = [1 + 2.0**-24, 1 + 3 * 2.0**-24, 1 + 2.0**-24 + 2.0**-52, 2 - 2.0**-25, 2.0**-126]
    for factor in [*SPECIAL, *halfway, 3.4028235e38, 3.4028236e38, 1e300, -1e-300, 1e-45]:
        with np.errstate(over="ignore"):
            expected = x * np.float32(factor)
        found = net.execute([tensor(x), tensor(np.float64(factor)), tensor(np.int64(1 << 40))])
        assert_match([found[0].numpy(), found[1].numpy()], [expected, x * 2**40])


@pytest.mark.parametrize("kind, dtype", [("mobile", np.float64), ("embedded", np.int64)])
def test_ops_in_a_lacking_dtype_go_to_the_next_backend(kind, dtype):
    def mixed(x, wide):
        return ops.neg(x), ops.neg(wide)

    inputs, reason = (normal(3), np.arange(4, dtype=dtype)), f"has no {dtype.__name__}"
    (_, negated), net = run(mixed, *inputs, backends=(backend_like(kind), "cpu"))
    assert negated.tolist() == [0, -1, -2, -3]
    assert sorted(workload.backend for workload in net.workloads) == ["cpu", "opencl"]
    assert [reason in refusal.reason for refusal in net.fallbacks] == [True]
    with pytest.raises(runtime.UnsupportedError, match=reason):
        run(mixed, *inputs, backends=(backend_like(kind),))


@slow
@oclgrind
@on_cpu_and_gpu
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(kind, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([2, 3, 10, 17, 21], 3).tolist())

    def steps(*inputs):
        values = list(inputs[::-1])
        rng = np.random.default_rng(seed)
        for _ in range(20):
            values.append(random_step(rng, values))
        return [value for value in values if rng.random() < 0.2] + values[-1:]

    inputs = [rng.integers(-4, 5, shape[d:]).astype(np.float64) for d in (0, 0, -1)]
    check(backend_like(kind), steps, *inputs, tolerance=0)
