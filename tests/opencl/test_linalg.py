"""Factorisations, solves, and the gamma function."""

import pytest
import torch

from proa import _C_ops as ops
from proa import runtime
from tests.opencl.kernels import INF, NAN, draw, on_devices
from tests.ops.modes import run


def well_conditioned(*shape, dtype=torch.float32):
    return draw(*shape, dtype=dtype) / max(shape[-2:]) ** 0.5 + 3 * torch.eye(
        *shape[-2:], dtype=dtype
    )


@pytest.mark.slow
@on_devices(torch.float64)
@pytest.mark.parametrize(
    ("size", "width"),
    [(5, 4), (1, 1), (19, 35)],
)
def test_triangular_solve(device, size, width, dtype):
    flags = [(upper, unit) for upper in (False, True) for unit in (False, True)]
    device.check_close(
        lambda a, b: [ops.triangular_solve(a, b, *each) for each in flags],
        lambda a, b: [
            torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)
            for upper, unit in flags
        ],
        well_conditioned(2, size, size, dtype=dtype),
        draw(2, size, width, dtype=dtype),
    )


@pytest.mark.slow
@on_devices(torch.float64)
@pytest.mark.parametrize("size", [5, 1, 19])
def test_cholesky_and_lu(device, size, dtype):
    a = well_conditioned(2, size, size, dtype=dtype)
    device.check_close(
        lambda a: [ops.cholesky_factor(a.tril())], lambda a: [torch.linalg.cholesky(a)], a @ a.mT
    )
    factors, *order = device.run(ops.lu_factors, a.roll(1, 1))
    expected, *expected_order = run("eager", ops.lu_factors, a.roll(1, 1))
    torch.testing.assert_close([factors, *order], [expected, *expected_order])


@pytest.mark.slow
@on_devices(torch.float64)
@pytest.mark.parametrize("shape", [(2, 6, 4), (4, 5), (3, 0), (1, 1), (19, 17)])
def test_qr(device, shape, dtype):
    device.check_close(
        lambda a: [*ops.qr_factors(a, False), *ops.qr_factors(a, True)],
        lambda a: [*torch.linalg.qr(a), *torch.linalg.qr(a, "complete")],
        well_conditioned(*shape, dtype=dtype),
    )


@pytest.mark.slow
@on_devices()
def test_matrices_that_are_refused(device):
    batch = torch.eye(5).repeat(3, 1, 1)
    batch[1, 2, 2] = batch[1, 4, 4] = 0
    for a in (batch, batch[1]):
        device.check_fails_as_cpu(lambda a: [ops.cholesky_factor(a)], a)
        device.check_fails_as_cpu(lambda a: [ops.triangular_solve(a, a, True, False, True)], a)
    torch.testing.assert_close(
        device.run(ops.lu_factors, batch), run("eager", ops.lu_factors, batch)
    )


@on_devices()
@pytest.mark.parametrize(
    "function", [ops.eigh_factors, ops.svd_factors, lambda x: [ops.log_gamma(x, 9)]]
)
def test_what_is_left_is_refused(device, function):
    with pytest.raises(runtime.UnsupportedError, match="is not on opencl: "):
        device.run(function, torch.eye(2))


@pytest.mark.slow
@on_devices(torch.float64)
@pytest.mark.parametrize("order", [0, 1, 2, 3, 8])
def test_log_gamma(device, order, dtype):
    ordinary = [-7.3, -2.25, -0.1, 1e-3, 0.5, 1.4616321, 3, 9.9, 10.1, 1e4]
    x = torch.tensor([*ordinary, 0, -0.0, -3, 1, INF, -INF, NAN], dtype=dtype)

    def function(x):
        return [ops.log_gamma(x, order)]

    rtol = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        device.run(function, x), run("eager", function, x), rtol=rtol, atol=0, equal_nan=True
    )
