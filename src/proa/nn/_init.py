"""The initialisers."""

from __future__ import annotations

import math

from proa._C import Tensor
from proa._errors import DTypeError, ShapeError
from proa._exchange import from_numpy
from proa.autograd import no_grad
from proa.functions import Generator, eye, randn, randperm
from proa.nn._truncated_normal import truncated_normal
from proa.rules.dtypes import float64

_LINEAR_MAPS = ["linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123")]
_GAINS = {
    **dict.fromkeys(_LINEAR_MAPS, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for the activation after it.

    `param` is the negative slope of "leaky_relu".
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: nonlinearity {nonlinearity!r} is none of {known}")
    return _GAINS[nonlinearity]


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws evenly from `a` up to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws from the part of a normal distribution between the values `a` and `b`."""
    if not tensor.dtype.is_floating_point:
        raise DTypeError(f"trunc_normal_: expected a floating-point tensor, not {tensor.dtype}")
    if not (math.isfinite(mean) and 0 < std < math.inf and a < b):
        raise ValueError(
            "trunc_normal_: needs a finite mean, a positive std and a < b, "
            f"but mean={mean}, std={std}, a={a} and b={b}"
        )
    draws = truncated_normal(tensor.numel(), (a - mean) / std, (b - mean) / std, generator)
    return tensor.copy_(draws.mul_(std).add_(mean).clamp_(a, b).reshape(tensor.shape))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Ones on a matrix's diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, but the shape is {tuple(tensor.shape)}")
    return tensor.copy_(eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes on as many of its input's channels as fit."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or tensor.shape[0] % groups:
        raise ShapeError(
            f"dirac_: {tuple(tensor.shape)} is not the weight of a convolution in {groups} groups"
        )
    outputs, inputs, *window = tensor.shape
    centres = tensor.zero_()[(..., *(size // 2 for size in window))]
    centres.copy_(eye(outputs // groups, inputs, device=tensor.device).repeat(groups, 1))
    return tensor


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal, but with the share `sparsity` of each column set to 0 (Martens, 2010)."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_: expected a matrix, but the shape is {tuple(tensor.shape)}")
    rows = tensor.shape[0]
    for column in tensor.normal_(0, std, generator=generator).T:
        column.masked_fill_(
            randperm(rows, generator=generator, device=tensor.device) < math.ceil(sparsity * rows),
            0,
        )
    return tensor


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform, with variance `2 * gain**2 / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with variance `calculate_gain(nonlinearity, a)**2 / fan` (He et al., 2015)."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with the variance of `kaiming_uniform_`."""
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows, or columns if those are fewer, times `gain`. Later dims are merged."""
    import numpy as np

    if tensor.ndim < 2:
        raise ShapeError(f"orthogonal_: shape {tuple(tensor.shape)} has fewer than 2 dimensions")
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = randn(
        max(rows, columns), min(rows, columns), dtype=float64, generator=generator, device="cpu"
    )
    q, r = np.linalg.qr(tall.numpy())
    q = q * np.copysign(gain, gain * np.diag(r))  # without these signs the draw is not uniform
    return tensor.copy_(from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Has PyTorch's name, which programs call."""
    if tensor.ndim < 2:
        raise ShapeError(
            f"fan-in and fan-out need 2 dimensions or more, but the shape is {tuple(tensor.shape)}"
        )
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


# A fan is 0 only where the tensor is empty, and then any deviation will do.


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"Kaiming initialisation: mode must be fan_in or fan_out, not {mode!r}")
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    fan = fan_in if mode == "fan_in" else fan_out
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))
