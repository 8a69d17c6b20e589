"""The arithmetic of weight normalisation and of spectral normalisation."""

from __future__ import annotations

from proa._C import Tensor
from proa.autograd import no_grad
from proa.functions import norm, randn
from proa.functions._arguments import wrap_dim
from proa.nn._module import Module
from proa.nn.functional import normalize


def lengths_except(weight: Tensor, dim: int | None) -> Tensor:
    """The 2-norm of each slice along `dim`, or of the whole for None or, as in PyTorch, -1."""
    if dim is None or dim == -1:
        return norm(weight)
    others = [axis for axis in range(weight.ndim) if axis != wrap_dim(dim, weight.ndim)]
    return norm(weight, 2, others, True) if others else weight.abs()


def with_lengths(lengths: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    return direction * (lengths / lengths_except(direction, dim))


class PowerIteration:
    """Follows a changing weight's largest singular value (Miyato et al., 2018)."""

    def __init__(
        self, module: Module, n_power_iterations: int, eps: float, dim: int | None
    ) -> None:
        if n_power_iterations < 1:
            raise ValueError(
                f"spectral_norm: n_power_iterations must be positive, but is {n_power_iterations}"
            )
        self.n_power_iterations = n_power_iterations
        self.eps = eps
        # The outputs of a transposed convolution lie along dim 1 of its weight.
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def guesses(self, weight: Tensor) -> list[Tensor]:
        """A left and a right singular vector to start from."""
        sizes = self._matrix(weight).shape
        return [
            normalize(randn(size, dtype=weight.dtype, device=weight.device), 2, 0, self.eps)
            for size in sizes
        ]

    def improve(self, weight: Tensor, u: Tensor, v: Tensor, steps: int, u_first: bool) -> None:
        with no_grad():
            matrix = self._matrix(weight)
            halves = [(u, matrix, v), (v, matrix.T, u)]
            for target, factor, source in (halves if u_first else halves[::-1]) * steps:
                target.copy_(normalize(factor @ source, 2, 0, self.eps))

    def scaled(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # The vectors are copied, since a second call may improve them before this one's backward.
        return weight / (u.clone() @ (self._matrix(weight) @ v.clone()))
