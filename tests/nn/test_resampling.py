"""Padding, resizing, patches and grids give PyTorch's values and derivatives."""

import itertools

import numpy as np
import pytest
import torch

import proa
from proa import _C_ops as ops
from proa import nn
from proa.nn import functional as F
from tests.pytorch_twins import (
    assert_close,
    assert_follows,
    assert_takes_any_batch,
    convert,
    function,
    in_modes,
    module,
    normal,
)

LINE, IMAGE, VOLUME = normal(2, 3, 7), normal(2, 2, 6, 5), normal(2, 1, 3, 4, 5)
BY_RANK = {1: LINE, 2: IMAGE, 3: VOLUME}
PADS = ("Zero", "Reflection", "Replication", "Circular")
BLENDS = [("linear", LINE), ("bilinear", IMAGE), ("bicubic", IMAGE), ("trilinear", VOLUME)]
PICKS = list(itertools.product(("nearest", "nearest-exact", "area"), BY_RANK.values()))
TARGETS = [{"size": 4}, {"size": 1}, {"scale_factor": 2}, {"scale_factor": 1.7}]
TARGETS += [{"scale_factor": 0.6, "recompute_scale_factor": True}]
# Points inside, outside, and on the edges.
GRID, GRID_3D = normal(2, 3, 4, 2, seed=1) * 1.5, normal(2, 2, 2, 3, 3, seed=1)
GRID[0, 0, :2] = [[-1, 1], [1, -1]]

LAYERS = [
    *((module(f"{kind}Pad{rank}d", 2), [BY_RANK[rank]]) for kind in PADS for rank in BY_RANK),
    *((module(f"{kind}Pad2d", (2, -1, -2, 3)), [IMAGE]) for kind in PADS),
    *((module(f"ConstantPad{rank}d", 1, 3.5), [BY_RANK[rank]]) for rank in BY_RANK),
    (module("ReflectionPad1d", (0, 6)), [LINE[0]]),
    (module("Upsample", scale_factor=(2, 0.5), mode="bilinear"), [IMAGE]),
    (module("Upsample", (3, 5)), [IMAGE]),
    (module("UpsamplingNearest2d", scale_factor=3), [IMAGE]),
    (module("UpsamplingBilinear2d", (9, 4)), [IMAGE]),
    (module("PixelShuffle", 2), [normal(2, 8, 3, 2)]),
    (module("PixelUnshuffle", 3), [normal(2, 3, 6)]),
    (module("Unfold", (2, 3), (2, 1), (1, 0), (1, 2)), [IMAGE]),
    (module("Unfold", 2), [IMAGE[0]]),
    (module("Fold", (6, 5), (2, 3), (2, 1), (1, 0), (1, 2)), [normal(2, 12, 12)]),
    (module("Fold", 3, 2), [normal(8, 4)]),
]
CASES = [
    *LAYERS,
    (function("pad", (0, 0, 1, 0, -1, 2), value=-2), [LINE]),
    *((function("interpolate", mode=mode, **to), [x]) for mode, x in PICKS for to in TARGETS[::2]),
    *(
        (function("interpolate", mode=mode, align_corners=aligned, antialias=smooth, **to), [x])
        for (mode, x), aligned, to in itertools.product(BLENDS, (False, True), TARGETS)
        for smooth in ((False, True) if x is IMAGE else (False,))
    ),
    *(
        (function("affine_grid", (2, 3, *size), aligned), [normal(2, len(size), len(size) + 1)])
        for size, aligned in [((3, 4), False), ((3, 4), True), ((2, 1, 3), False)]
    ),
    # PyTorch has no second derivative of this one.
    *(
        (function("grid_sample", mode, outside, aligned), inputs, 1)
        for mode, outside, aligned, inputs in itertools.product(
            ("bilinear", "nearest", "bicubic"),
            ("zeros", "border", "reflection"),
            (False, True),
            ([IMAGE, GRID], [VOLUME, GRID_3D]),
        )
        if mode != "bicubic" or inputs[0] is IMAGE
    ),
]


@pytest.mark.parametrize(("case", "mode"), in_modes(CASES, 30, 6))
def test_follows_pytorch(case, mode):
    assert_follows(*case[:2], mode, *case[2:])


@pytest.mark.parametrize("build", [build for build, _ in LAYERS])
def test_repr(build):
    assert repr(build(nn)) == repr(build(torch.nn))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_nearest_rounds_as_pytorch_does(mode, dtype):
    for old, new in itertools.product((3, 14, 26, 49), range(1, 100, 3)):
        line = np.arange(old, dtype=dtype)[None, None]
        ours = F.interpolate(convert(proa, line), new, mode=mode)
        assert_close(ours, torch.nn.functional.interpolate(convert(torch, line), new, mode=mode))


def test_grid_sample_has_a_second_derivative():
    image, grid = convert(proa, [IMAGE, GRID[:, 1:]])

    def slope(grid):
        total = F.grid_sample(image, grid.requires_grad_(), "bicubic").square().sum()
        return proa.autograd.grad(total, grid, create_graph=True)[0]

    direction = convert(proa, normal(*grid.shape, seed=2))
    ahead, behind = (slope(grid + step * direction) for step in (1e-6, -1e-6))
    (found,) = proa.autograd.grad(slope(grid), grid, direction)
    assert_close(found, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-6)


def test_an_open_batch_size():
    def network(image, theta):
        image = F.pad(F.pad(image, (1, 0, 2, 0), "reflect"), (1, 1))
        image = F.grid_sample(image, F.affine_grid(theta, image.shape, False))
        image = F.pixel_shuffle(F.pixel_unshuffle(image, 2), 2)
        image = F.fold(F.unfold(image, 3, padding=1), 8, 3, padding=1)
        return [F.interpolate(image, None, 1.5, mode) for mode in ("bicubic", "nearest", "area")]

    assert_takes_any_batch(network, IMAGE, normal(2, 2, 3))


def test_open_image_sizes():
    def network(image):
        larger = F.interpolate(F.pad(image, (1, 1, 0, 1), "replicate"), scale_factor=2)
        return F.interpolate(larger, image.shape[2:], mode="bilinear")

    program = proa.static.Program()
    with proa.static.program_guard(program):
        result = network(proa.static.data("x", [2, 2, None, None], proa.float64))
    found = proa.static.Executor(backends=("cpu",)).run(program, {"x": IMAGE}, [result])
    assert_close(convert(proa, found), [network(convert(proa, IMAGE))])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.pad(x, (1,)), "pad: .* a pair"),
        (lambda x: F.pad(x, (5, 0), "reflect"), "pad: .* at most 4"),
        (lambda x: F.pad(x, (6, 0), "circular"), "pad: .* at most 5"),
        (lambda x: F.pad(x, (-3, -3)), "pad: .* crops more"),
        (lambda x: F.pad(x, (1, 1), "edge"), "pad: mode 'edge'"),
        (lambda x: F.pad(x, (1, 1), "reflect", 2), "pad: .* takes no value"),
        (lambda x: F.interpolate(x), "interpolate: give either"),
        (lambda x: F.interpolate(x, (1, 2, 3)), "interpolate: size must be one number or 2"),
        (lambda x: F.interpolate(x, 2, mode="linear"), "interpolate: .* 1 more dim"),
        (lambda x: F.interpolate(x, 2, align_corners=True), "interpolate: align_corners"),
        (lambda x: F.interpolate(x, 2, antialias=True), "interpolate: antialias"),
        (lambda x: F.interpolate(x, None, 0.1), "interpolate: sizes must be positive"),
        (lambda x: F.pixel_shuffle(x, 2), "pixel_shuffle: .* no multiple of 4"),
        (lambda x: F.unfold(x, 6), "unfold: .* does not fit"),
        (lambda x: F.fold(x[0], 4, 1), "fold: .* 16 patches"),
        (lambda x: F.grid_sample(x, x), "grid_sample: .* must be"),
        (lambda x: F.affine_grid(x[0], x.shape), "affine_grid: theta"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(convert(proa, IMAGE))


def test_the_kernels_check_their_places():
    line, weight = proa.ones(1), proa.ones(1, 1)
    with pytest.raises(IndexError, match="resample: index 1 is out of range"):
        ops.resample(line, 0, proa.tensor([[1]]), weight)
    with pytest.raises(IndexError, match="resample_adjoint: index -1 is out of range"):
        ops.resample_adjoint(line, 0, proa.tensor([[-1]]), weight, 2)
