"""Activations. Those without a rule of their own are written over those with one."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import rand_like
from proa.functions._arguments import cast_to, surely_differ, widened, wrap_dim
from proa.rules.dtypes import DType

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def overwrite(input: Tensor, function: Callable[..., Tensor], *settings: float) -> Tensor:
    """The in-place form of `function`, whose derivative may need the values from before."""
    return input.copy_(function(input.clone() if input.requires_grad else input, *settings))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return (ops.relu_ if inplace else ops.relu)(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return (ops.leaky_relu_ if inplace else ops.leaky_relu)(input, negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope: a single one, or one for each channel along dim 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(
            f"prelu: weight {tuple(weight.shape)} must hold one slope, "
            f"or one for each channel of input {tuple(input.shape)}"
        )
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim else ())
    return ops.where(input > 0, input, input * slopes)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return (ops.elu_ if inplace else ops.elu)(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0")
    if inplace:
        return overwrite(input, celu, alpha)
    positive = input > 0
    # An overflow in the unselected branch would make the gradient NaN.
    return ops.where(positive, input, alpha * ops.expm1(ops.where(positive, 0, input) / alpha))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so as to keep mean 0 and variance 1 (Klambauer et al., 2017)."""
    return overwrite(input, selu) if inplace else SELU_SCALE * ops.elu(input, SELU_ALPHA)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at it, or a "tanh" approximation of that."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but is {approximate!r}")
    return ops.gelu(input) if approximate == "none" else ops.gelu_tanh(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return (ops.silu_ if inplace else ops.silu)(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return overwrite(input, mish) if inplace else input * ops.tanh(ops.softplus(input))


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without its underflow."""
    return ops.log_sigmoid(input)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (1 + ops.abs(input))


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - ops.tanh(input)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, clamped. Unlike that of `clamp`, its slope at the bounds is 0."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    if inplace:
        return overwrite(input, hardtanh, min_val, max_val)
    return ops.where(input <= min_val, min_val, ops.where(input >= max_val, max_val, input))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu`, capped at 6."""
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return overwrite(input, hardsigmoid) if inplace else relu6(input + 3) / 6


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return overwrite(input, hardswish) if inplace else input * hardsigmoid(input)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    result = ops.where(input <= threshold, value, input)
    return input.copy_(result) if inplace else result


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of 0, and `input` elsewhere."""
    return ops.where(ops.abs(input) <= lambd, 0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards 0 by `lambd`, but not past it."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must not be negative, but is {lambd}")
    return ops.where(ops.abs(input) <= lambd, 0, input - lambd * ops.sign(input.detach()))


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from `lower` to `upper` in training, and else their mean."""
    if lower > upper:
        raise ValueError(f"rrelu: lower {lower} is greater than upper {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = ops.where(input > 0, 1, lower + (upper - lower) * rand_like(input))
    return input.mul_(slopes) if inplace else input * slopes


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the `sigmoid` of the second."""
    dim = wrap_dim(dim, input.ndim)
    if input.ndim == 0 or surely_differ([input.shape[dim] % 2], [0]):
        raise ShapeError(f"glu: dim {dim} of shape {tuple(input.shape)} cannot be halved")
    halves = input.unflatten(dim, (2, input.shape[dim] // 2))
    return halves.select(dim, 0) * ops.sigmoid(halves.select(dim, 1))


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class (Jang et al., 2017). `eps` has no effect, as in PyTorch.

    With `hard` the result is one-hot, but has the gradient of the soft one.
    """
    wide = widened(logits)
    noise = -ops.log(-ops.log(ops.clamp_min(rand_like(wide), 1e-30)))
    soft = cast_to(ops.softmax((wide + noise) / tau, dim), logits.dtype)
    if not hard:
        return soft
    dim = wrap_dim(dim, soft.ndim)
    classes = ops.iota(soft.shape[dim]).reshape(-1, *[1] * (soft.ndim - 1 - dim))
    return ops.reattach(ops.cast(classes == ops.argmax(soft, dim, True), soft.dtype), soft)


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. The input is first cast to `dtype`."""
    return ops.softmax(*_logits("softmax", input, dim, dtype))


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-input)`."""
    return ops.softmax(*_logits("softmin", input, dim, dtype), -1.0)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input))`, without its underflow."""
    return ops.log_softmax(*_logits("log_softmax", input, dim, dtype))


def _logits(op: str, input: Tensor, dim: int | None, dtype: DType | None) -> tuple[Tensor, int]:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1  # PyTorch's guess
        warnings.warn(f"{op}: no dim was given, so dim={dim} is used", stacklevel=3)
    return (input if dtype is None else input.to(dtype)), dim


def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return relu(input, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return leaky_relu(input, negative_slope, True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return elu(input, alpha, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return hardtanh(input, min_val, max_val, True)
