"""Sorts, searches, the places of extremes, and scans."""

import pytest
import torch

import proa
from proa import _C_ops as ops
from tests.opencl.kernels import (
    ALL_DTYPES,
    FLOATS,
    INF,
    draw,
    draw_tied,
    indices,
    on_devices,
    slow,
)

LINES = [((1,), 0), ((3, 17), 1), ((2, 203, 3), 1), ((1201,), 0)]


@on_devices(*ALL_DTYPES)
@pytest.mark.parametrize(("shape", "dim"), LINES)
def test_ranks(device, shape, dim, dtype):
    x, size = draw_tied(*shape, dtype=dtype), shape[dim]
    spans = [
        (False, 0, size),
        (True, 0, size),
        (True, 0, min(5, size)),
        (False, size // 3, size // 2),
    ]
    found = device.check_equals_cpu(lambda x: [ops.ranked(x, dim, *span) for span in spans], x)
    assert torch.equal(found[0], x.argsort(dim=dim, stable=True))


@on_devices(simulated=False)
def test_a_long_sort(device):
    x = draw(2, 20011)
    found, top = device.run(lambda x: [proa.sort(x)[0], proa.topk(x, 4100)[0]], x)
    assert torch.equal(found, x.sort().values)
    assert torch.equal(top, x.topk(4100).values)


@on_devices(*ALL_DTYPES)
@pytest.mark.parametrize("size", [0, 1, 2, 131])
def test_searches(device, size, dtype):
    device.check_equals_cpu(
        lambda sequence, values: [
            ops.sorted_places(sequence, values, right) for right in (False, True)
        ],
        draw_tied(3, size, dtype=dtype).sort().values,
        draw_tied(3, 70, dtype=dtype),
    )


@on_devices(torch.float64, torch.float16, torch.bool, torch.uint8, torch.int64)
@pytest.mark.parametrize(("shape", "dim"), [((), 0), *LINES])
def test_the_places_of_extremes(device, shape, dim, dtype):
    def function(x):
        running = [ops.running_extreme(x, dim, largest) for largest in (False, True)]
        return [ops.argmax(x, dim), ops.argmin(x, dim), *running]

    tied = draw_tied(*shape, dtype=dtype)
    for x in (tied, tied.nan_to_num(0, INF, -INF), draw(*shape, dtype=dtype)):
        device.check_equals_cpu(function, x)


@on_devices(*FLOATS, torch.int64)
@pytest.mark.parametrize(("shape", "dim"), LINES)
def test_a_recurrence_has_the_bits_of_cpu(device, shape, dim, dtype):
    term = draw(*shape, dtype=dtype)
    factor = draw(*term.narrow(dim, 1, shape[dim] - 1).shape, dtype=dtype)
    device.check_equals_cpu(
        lambda a, b: [ops.linear_scan(a, b, dim, back) for back in (False, True)], factor, term
    )


@on_devices()
@pytest.mark.parametrize(("shape", "dim"), LINES)
def test_running_sums(device, shape, dim):
    def sums(factor, term):
        return [ops.linear_scan(factor, term, dim, back) for back in (False, True)]

    term = draw(*shape)
    ones = torch.ones_like(term).narrow(dim, 1, shape[dim] - 1).contiguous()
    device.check_close(
        sums, lambda _, x: [x.cumsum(dim), x.flip(dim).cumsum(dim).flip(dim)], ones, term
    )


@pytest.mark.slow
@on_devices()
def test_running_sums_stand_still_at_zeros(device):
    chances = draw(1201).clamp(min=0)
    (sums,) = device.run(lambda x: [ops.linear_scan(ops.full((1200,), 1, x.dtype), x, 0)], chances)
    assert (sums.diff() >= 0).all()
    assert (sums.diff()[chances[1:] == 0] == 0).all()


@on_devices()
def test_large_factors_after_a_zero_do_not_overflow(device):
    factor, term = torch.full((1200,), 1e30), torch.zeros(1201)
    factor[300:600], term[0], factor[0] = 1, 5, 0
    (found,) = device.check_equals_cpu(lambda a, b: [ops.linear_scan(a, b, 0)], factor, term)
    assert not found[1:].any()


@pytest.mark.slow
@on_devices()
@pytest.mark.parametrize("dtype", [torch.int64, *slow(torch.bool, torch.uint8)])
@pytest.mark.parametrize("size", [0, 5, 1201])
def test_repeated_positions(device, size, dtype):
    counts = indices(4, size).to(dtype)
    (found,) = device.run(lambda x: [ops.repeated_positions(x, int(counts.sum()))], counts)
    assert torch.equal(found, torch.repeat_interleave(counts.long()))


@pytest.mark.slow
@on_devices()
@pytest.mark.parametrize("padding", [0, 400])
@pytest.mark.parametrize(
    ("counts", "total"), [([1, 2], 4), ([1, 2], 0), ([], 1), ([3, -2, -1], 0), ([1 << 62] * 2, 1)]
)
def test_bad_counts(device, counts, total, padding):
    counts = torch.tensor([0] * padding + counts + [0] * padding, dtype=torch.int64)
    device.check_fails_as_cpu(lambda x: [ops.repeated_positions(x, total)], counts)


@on_devices()
@pytest.mark.slow
def test_shapes_that_depend_on_data(device):
    x = (draw(9, 31) * 2).round()
    program = proa.static.Program()
    with proa.static.program_guard(program):
        given = proa.static.data("x", x.shape)
        fetched = [proa.nonzero(given), given[given > 0], proa.unique(given)]
    found = proa.static.Executor(backends=("opencl",)).run(program, {"x": x.numpy()}, fetched)
    for ours, theirs in zip(found, [x.nonzero(), x[x > 0], x.unique()], strict=True):
        assert ours.tolist() == theirs.tolist()
