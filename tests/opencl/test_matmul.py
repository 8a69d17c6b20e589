"""Matrix products on OpenCL, against PyTorch."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from proa import ir, runtime
from proa.backends.opencl import _tiles
from tests.opencl.devices import backend_like, check, launches, new_backend
from tests.opencl.products import forced, result_of, run_on, workload_for
from tests.runtime.programs import build, constant
from tests.test_kernels import assert_close, exact, normal

slow = pytest.mark.slow
CPU_TILES = [tile for lanes in (8, 4, 16) for tile in _tiles.cpu_tiles(lanes)]
WIDE, SCALAR = CPU_TILES[:2]
GPU_TILES = [*_tiles.STAGED_TILES, *_tiles.DIRECT_TILES, _tiles.SMALLEST]
STAGED = GPU_TILES[3]


def check_matmul(backend, left, right, **options):
    a, b = normal(*left), normal(*right) + 0.25
    assert_close(run_on(backend, **options)(ops.matmul, a, b), exact(a) @ exact(b))


def check_tile(backend, tile):
    """Sizes that end in the middle of a vector, a tile and a stage, and terms that are split."""
    rows, columns = tile.down * tile.rows + 3, tile.across * tile.width + 5
    terms = tile.depth + 7
    x, weight, bias = normal(rows, terms), normal(columns, terms), normal(columns)
    with forced(SCALAR):
        results = [run_on(backend_like("cpu"))(ops.linear, x, weight, bias)]
    for transposed, packed in [(False, False), (True, False), (False, True)]:
        with forced(tile, transposed, packed):
            results.append(run_on(backend)(ops.linear, x, weight, bias))
    with forced(tile):
        check_matmul(backend, (2, 7, 5), (2, 5, 32))
    assert_close(results[0], exact(x) @ exact(weight).T + exact(bias))
    assert all(np.array_equal(result, results[0]) for result in results)
    with forced(tile), mock.patch.object(_tiles, "split", lambda *_: 3):
        workload = workload_for(backend, ops.linear, x, weight, bias)
    assert workload.launches[-1].name == "add_parts"
    assert_close(result_of(workload).numpy(), exact(x) @ exact(weight).T + exact(bias))


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "tile", [WIDE, SCALAR, *(pytest.param(t, marks=slow) for t in CPU_TILES[2::2])], ids=str
)
def test_each_tile_of_a_cpu(tile):
    check_tile(backend_like("cpu"), tile)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "tile", [t if t == STAGED else pytest.param(t, marks=slow) for t in GPU_TILES], ids=str
)
def test_each_tile_of_a_gpu(tile):
    check_tile(backend_like("gpu"), tile)


@pytest.mark.oclgrind
@pytest.mark.parametrize("tile", [WIDE, SCALAR], ids=str)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((3, 2, 4, 5), (5, 17)),
        ((4, 5), (3, 5, 16)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((2, 3, 4, 5), (2, 1, 5, 6)),
        ((1, 1, 1), (1, 1)),
    ],
)
def test_vectors_and_broadcasts(left, right, tile):
    with forced(tile):
        check_matmul(backend_like("cpu"), left, right)
        check_matmul(backend_like("cpu"), left, right, constant=(0, 1))


@pytest.mark.oclgrind
@pytest.mark.parametrize("tile", [WIDE, SCALAR], ids=str)
def test_empty_sizes(tile):
    run, bias = run_on(backend_like("cpu")), normal(3)
    with forced(tile):
        assert run(ops.matmul, normal(2, 0), normal(0, 3)).tolist() == [[0, 0, 0]] * 2
        assert run(ops.linear, normal(2, 0), normal(3, 0), bias).tolist() == [bias.tolist()] * 2
        assert run(ops.matmul, normal(0, 2, 4), normal(4, 3)).shape == (0, 2, 3)


@pytest.mark.oclgrind
@slow
@pytest.mark.parametrize(
    ("dtype", "tile"),
    [
        *itertools.product(["uint8", "int16", "int32", "int64", "float64"], [SCALAR, WIDE]),
        *itertools.product(["int8", "float16", "bfloat16"], [SCALAR, WIDE, STAGED]),
    ],
    ids=str,
)
def test_dtypes(dtype, tile):
    """Integers wrap around, and narrow floats are rounded once. The sums here are exact."""
    draw = np.random.default_rng(0).integers
    most = 2**40 if dtype == "int64" else 2**20 if dtype == "int32" else 30
    a, b = (draw(0 if dtype == "uint8" else -most, most, shape) for shape in [(9, 90), (90, 21)])
    operands = [proa.tensor(x).to(getattr(proa, dtype)) for x in (a, b)]
    backend = backend_like("gpu" if tile.depth else "cpu")
    with forced(tile):
        found = result_of(workload_for(backend, ops.matmul, *operands))
    expected = (torch.tensor(a) @ torch.tensor(b)).to(getattr(torch, dtype))
    assert found.tolist() == expected.tolist()


@slow
@pytest.mark.parametrize(("kind", "tile"), [("cpu", WIDE), ("gpu", STAGED)], ids=str)
def test_offsets_of_64_bits(kind, tile, monkeypatch):
    monkeypatch.setattr("proa.compiler.opencl.NARROW_LIMIT", 0)
    with forced(tile, packed=True):
        workload = workload_for(backend_like(kind), ops.matmul, normal(9, 21), normal(21, 35))
    assert all("#define INDEX long" in launch.source for launch in workload.launches)
    assert_close(result_of(workload).numpy(), exact(normal(9, 21)) @ exact(normal(21, 35)))


@slow
def test_a_long_sum_keeps_its_precision():
    a, b = (np.random.default_rng(seed).random(3_000_001, np.float32) for seed in (0, 1))
    found = run_on(backend_like("cpu"))(ops.matmul, a, b)
    np.testing.assert_allclose(found, exact(a) @ exact(b), rtol=1e-6)


def test_a_bad_number_reaches_only_the_results_that_read_it():
    a, b = normal(7, 2100), normal(2100, 19)
    a[6, 2099], b[0, 18] = np.inf, np.nan
    with forced(WIDE):
        found = run_on(backend_like("cpu"))(ops.matmul, a, b)
    expected = (exact(a) @ exact(b)).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (ir.ops.transpose(a, 0, 1), b),
        lambda a, b: (ir.ops.transpose(b, 0, 1), ir.ops.slice(a, 1, 3, 20, 2)),
        lambda a, b: (ir.ops.expand(ir.ops.select(b, 1, 4), (3, 6)), a),
    ],
)
def test_views_are_read_where_they_lie(function):
    operands = normal(6, 20), normal(6, 9)
    backend = backend_like("cpu")
    net = check(backend, lambda *xs: ir.ops.matmul(*function(*xs)), *operands, tolerance=1e-6)
    assert [launch.name for launch in launches(net)] == ["multiply"]


def test_a_constant_weight_is_packed_once_for_all_plans():
    weight, packed = normal(40, 33), set()
    program = build(lambda p, x: ir.ops.linear(x, constant(p, weight), None), x=("n", 33))
    net = runtime.load(program, (backend_like("cpu"),))
    for rows in (20, 31):
        x = normal(rows, 33)
        with forced(WIDE):
            assert_close(net.execute([proa.tensor(x)])[0].numpy(), exact(x) @ exact(weight).T)
        (launch,) = net.workloads[0].launches
        packed.add(launch.arguments[1].memory)
    assert len(packed) == 1


@pytest.mark.parametrize(
    "limits", [{"max_group_size": 1}, pytest.param({"local_bytes": 1000}, marks=slow)], ids=str
)
def test_the_limits_of_a_small_device_are_kept(limits):
    backend = new_backend(**{"is_gpu": True, "has_local_memory": True} | limits)
    check_matmul(backend, (70, 50), (50, 90))


@slow
def test_a_driver_that_refuses_every_promising_tile_gets_the_smallest():
    with mock.patch.object(_tiles, "cpu_tiles", lambda _: [_tiles.Tile(4, 5, 1, 1)]):  # no float5
        workload = workload_for(backend_like("cpu"), ops.matmul, normal(9, 4), normal(4, 10))
    assert_close(result_of(workload).numpy(), exact(normal(9, 4)) @ exact(normal(4, 10)))


@slow
@pytest.mark.parametrize("kind", ["cpu", "gpu", "mobile"])
def test_larger_products(kind, monkeypatch):
    for sizes in [(1, 3000, 2001), (2001, 3000, 1), (9000, 64, 8)]:
        check_matmul(backend_like(kind), sizes[:2], sizes[1:])
    monkeypatch.setenv("PROA_OPENCL_TUNING_SECONDS", "3")
    check_matmul(backend_like(kind), (333, 517), (517, 271))
