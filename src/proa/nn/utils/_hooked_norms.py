"""The older weight and spectral normalisation, which set the weight before each call."""

from __future__ import annotations

from typing import TypeVar

from proa._C import Tensor
from proa.nn._module import Module
from proa.nn._parameter import Parameter
from proa.nn.utils._norms import PowerIteration, lengths_except, with_lengths

M = TypeVar("M", bound=Module)


class _WeightHook:
    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{suffix}") for suffix in self.suffixes]

    def weight(self, module: Module, training: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.weight(module, module.training))


class _WeightNorm(_WeightHook):
    suffixes = ("g", "v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def weight(self, module: Module, training: bool) -> Tensor:
        lengths, direction = self.parts(module)
        return with_lengths(lengths, direction, self.dim)


class _SpectralNorm(_WeightHook):
    suffixes = ("orig", "u", "v")

    def __init__(self, name: str, method: PowerIteration) -> None:
        super().__init__(name)
        self.method = method

    def weight(self, module: Module, training: bool) -> Tensor:
        weight, u, v = self.parts(module)
        if training:
            self.method.improve(weight, u, v, self.method.n_power_iterations, u_first=False)
        return self.method.scaled(weight, u, v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Trains the length `<name>_g` of each slice along `dim`, and its direction `<name>_v`."""
    weight = _parameter("weight_norm", module, name).detach()
    module.register_parameter(f"{name}_g", Parameter(lengths_except(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return _install(module, _WeightNorm(name, dim))


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divides `<name>_orig` by its largest singular value. Each call in training refines that."""
    weight = _parameter("spectral_norm", module, name)
    method = PowerIteration(module, n_power_iterations, eps, dim)
    for suffix, vector in zip("uv", method.guesses(weight), strict=True):
        module.register_buffer(f"{name}_{suffix}", vector)
    module.register_parameter(f"{name}_orig", weight)
    return _install(module, _SpectralNorm(name, method))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with its present value."""
    return _remove("remove_weight_norm", module, name, _WeightNorm)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with its present value."""
    return _remove("remove_spectral_norm", module, name, _SpectralNorm)


def _parameter(op: str, module: Module, name: str) -> Parameter:
    parameter = module._parameters.get(name)
    if parameter is None:
        raise ValueError(f"{op}: {type(module).__name__} has no parameter {name!r}")
    return parameter


def _install(module: M, hook: _WeightHook) -> M:
    weight = getattr(module, hook.name)
    delattr(module, hook.name)
    # Until the first call it is the old memory, so that initialising it still has an effect.
    setattr(module, hook.name, weight.detach())
    module.register_forward_pre_hook(hook)
    return module


def _remove(op: str, module: M, name: str, kind: type[_WeightHook]) -> M:
    for number, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and hook.name == name:
            setattr(module, name, Parameter(hook.weight(module, training=False).detach()))
            for suffix in hook.suffixes:
                delattr(module, f"{name}_{suffix}")
            del module._forward_pre_hooks[number]
            return module
    raise ValueError(f"{op}: {type(module).__name__}.{name} is not normalised in that way")
