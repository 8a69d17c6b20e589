"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from typing import Any, TypeVar

from proa._C import Tensor
from proa.nn._module import Module
from proa.nn.functional import normalize
from proa.nn.utils._norms import PowerIteration, lengths_except, with_lengths
from proa.nn.utils._parametrize import register_parametrization

M = TypeVar("M", bound=Module)
_FIRST_ITERATIONS = 15


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Trains the length of each slice along `dim` apart from its direction.

    A state dict from the older `utils.weight_norm` can be loaded too.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)

    def rename(_: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for number, old in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
            if old in state:
                state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(old)

    module.register_load_state_dict_pre_hook(rename)
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divides a weight by its largest singular value. Each read in training refines that."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"spectral_norm: {type(module).__name__} has no tensor {name!r}")
    method = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, method))


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths_except(weight, self.dim), weight


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: PowerIteration) -> None:
        super().__init__()
        self.method = method
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), method.guesses(weight), strict=True):
                self.register_buffer(name, vector)
            method.improve(weight, self._u, self._v, _FIRST_ITERATIONS, u_first=True)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, 2, 0, self.method.eps)
        if self.training:
            steps = self.method.n_power_iterations
            self.method.improve(weight, self._u, self._v, steps, u_first=True)
        return self.method.scaled(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value
