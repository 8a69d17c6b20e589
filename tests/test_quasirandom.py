"""Sobol points equal PyTorch's, and stay balanced when scrambled."""

import pytest
import torch

import proa
from proa.quasirandom import SobolEngine
from tests.pytorch_twins import assert_close


@pytest.mark.parametrize("dimension", [1, 5, SobolEngine.MAXDIM])
def test_unscrambled_points_equal_pytorchs(dimension):
    def points(library):
        engine = library.quasirandom.SobolEngine(dimension)
        first = [engine.draw(), engine.draw(6, dtype=library.float64)]
        later = engine.fast_forward(40_000).draw(9)
        return first, later, engine.reset().draw_base2(3)

    assert_close(points(proa), points(torch), rtol=0, atol=0)


def test_scrambled_points_follow_the_seed_and_fill_every_box():
    first, again, other = (SobolEngine(2, True, seed).draw(64) for seed in (1, 1, 2))
    assert proa.equal(first, again)
    assert not proa.equal(first, other)
    for boxes in [1, 64], [8, 8], [32, 2]:
        assert len({tuple(box) for box in (first * proa.tensor(boxes)).long().tolist()}) == 64


def test_no_points():
    assert SobolEngine(3).draw(0).shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SobolEngine(0), "from 1 to 1111"),
        (lambda: SobolEngine(1).fast_forward(2**30).draw(), "0 points left"),
        (lambda: SobolEngine(1).fast_forward(1).draw_base2(1), "3 points"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
