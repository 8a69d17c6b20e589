"""Gathers and scatters."""

import pytest
import torch
from torch.nn import functional as TF

import proa
from proa import _C_ops as ops
from proa.nn import functional as F
from tests.opencl.kernels import ALL_DTYPES, draw, draw_tied, indices, on_devices, slow

# The input's shape, the dim, the index's own shape, and the shape that it is expanded to.
PLACES = [
    ((5, 7), 0, (3, 6), (3, 6)),
    ((3, 4, 5), 1, (2, 131, 5), (2, 131, 5)),
    ((11, 9), 0, (150, 1), (150, 9)),
    ((2, 6, 3), 1, (1, 70, 3), (2, 70, 3)),
    ((4, 3), 1, (4, 1), (4, 67)),
    ((2,), 0, (333,), (333,)),
    ((), 0, (), ()),
    ((3, 2), 0, (0, 2), (0, 2)),
]


def places(shape, dim, own):
    return indices(shape[dim] if shape else 1, *own)


@on_devices(*ALL_DTYPES)
def test_gather(device, dtype):
    for shape, dim, own, expanded in PLACES:
        x, index = draw(*shape, dtype=dtype), places(shape, dim, own)
        (found,) = device.check_equals_cpu(
            lambda x, i, d=dim, s=expanded: [ops.gather(x, d, ops.expand(i, s))], x, index
        )
        assert torch.equal(found, x.gather(dim, index.expand(expanded)))


@on_devices(*ALL_DTYPES)
@pytest.mark.parametrize(("shape", "dim", "own", "expanded"), PLACES)
def test_scatter_add_has_the_bits_of_cpu(device, shape, dim, own, expanded, dtype):
    device.check_equals_cpu(
        lambda x, index, src: [ops.scatter_add(x, dim, ops.expand(index, expanded), src)],
        draw(*shape, dtype=dtype),
        places(shape, dim, own),
        draw(*[size + 1 for size in expanded], dtype=dtype),
    )


@on_devices(torch.float16, torch.int8)
@pytest.mark.parametrize("combine", ["last", *slow("maximum", "minimum", "mul")])
def test_scatter_fold(device, combine, dtype):
    for shape, dim, own, expanded in PLACES:
        device.check_equals_cpu(
            lambda x, index, src, dim=dim: [ops.scatter_fold(x, dim, index, src, combine)],
            draw(*shape, dtype=dtype),
            places(shape, dim, own),
            draw_tied(*expanded, dtype=dtype),
        )


@pytest.mark.slow
@on_devices()
def test_views_and_narrow_indices(device):
    def function(x, index, src):
        x, index, src = x.t()[1:], index[1::2].t(), src[2:, ::3].t()
        return [
            ops.gather(x, 1, index),
            ops.scatter_add(x, 1, index, src),
            ops.wrap_index(index - 5, 5, 0),
        ]

    device.check_equals_cpu(function, draw(5, 4), indices(5, 150, 3).int(), draw(80, 9))


@on_devices()
def test_an_embedding_with_one_very_common_row(device):
    tokens = indices(50, 4, 60) * (draw(4, 60) > 0)
    device.check_with_gradients(
        lambda w, i: F.embedding(i, w), lambda w, i: TF.embedding(i, w), draw(50, 13), tokens
    )


@on_devices(simulated=False)
def test_a_large_embedding_gradient(device):
    device.check_equals_cpu(
        lambda table, index, src: [proa.index_add(table, 0, index, src)],
        *(draw(3000, 33), indices(3000, 20011), draw(20011, 33)),
    )


@on_devices(simulated=False)
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(device, mode):
    device.check_with_gradients(
        lambda x: F.pad(x, (2, 1), mode), lambda x: TF.pad(x, (2, 1), mode), draw(2, 3, 5)
    )


@on_devices()
@pytest.mark.parametrize("entries", [3, 131])
@pytest.mark.parametrize(("size", "bad"), [(4, 4), (4, -5), (4, 1 << 40), (4, -(1 << 63))])
def test_a_bad_index(device, size, bad, entries):
    x, index, src = draw(2, size), indices(size, 2, entries), draw(2, entries)
    index[1, -2] = bad
    device.check_fails_as_cpu(lambda x, index: [ops.gather(x, 1, index)], x, index)
    device.check_fails_as_cpu(
        lambda x, index, src: [ops.scatter_add(x, 1, index, src)], x, index, src
    )
    device.check_fails_as_cpu(lambda index: [ops.wrap_index(index, size, 3)], index)


@on_devices()
def test_an_empty_axis_has_no_good_index(device):
    x, index = draw(0), torch.tensor([0])
    device.check_fails_as_cpu(lambda x, index: [ops.gather(x, 0, index)], x, index)
    device.check_fails_as_cpu(
        lambda x, index, src: [ops.scatter(x, 0, index, src)], x, index, draw(1)
    )


@on_devices()
@pytest.mark.parametrize("size", [3, 0])
def test_checked(device, size):
    def function(x, condition):
        return [ops.checked(x, condition, 'a {message} with 100% of "its" own text')]

    condition = torch.ones(5, 7, dtype=torch.bool)
    device.check_equals_cpu(function, draw(size), condition)
    condition[3, 6] = False
    device.check_fails_as_cpu(function, draw(size), condition)
