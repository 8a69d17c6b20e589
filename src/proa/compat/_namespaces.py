"""What each module of the alias holds.

`torch.x` is `proa.x` together with `_shims.x`; either may be absent. The names in a shim's
`__all__` give way as soon as Proa has its own, and those in its `OVERRIDES` replace Proa's.
"""

from __future__ import annotations

import importlib
import importlib.util
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import proa

MISSING: Any = object()

# PyTorch's source files that programs import from. Each shows the names of its package.
_FILES = {
    "torch": "functional random",
    "torch.amp": "autocast_mode grad_scaler",
    "torch.autograd": "anomaly_mode function grad_mode variable",
    "torch.fx": "graph graph_module interpreter node proxy subgraph_rewriter",
    "torch.nn": "modules parameter",
    "torch.nn.modules": "activation batchnorm container conv dropout flatten instancenorm linear "
    "loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling",
    "torch.nn.parallel": "distributed",
    "torch.nn.utils": "clip_grad convert_parameters",
    "torch.optim": "adadelta adagrad adam adamax adamw lbfgs nadam optimizer radam rmsprop sgd",
}


@dataclass(frozen=True)
class Namespace:
    own: ModuleType | None
    shim: ModuleType | None

    def own_value(self, name: str) -> Any:
        value = getattr(self.own, name, MISSING) if self.own else MISSING
        # Submodules are reached through the alias, and other modules are merely imported there.
        return MISSING if isinstance(value, ModuleType) else value

    def value(self, name: str) -> Any:
        if name in self._overrides:
            return self._overrides[name]
        value = MISSING if name.startswith("__") else self.own_value(name)
        return getattr(self.shim, name) if value is MISSING and name in self._stand_ins else value

    def names(self) -> list[str]:
        own = dir(proa) if self.own is proa else getattr(self.own, "__all__", ())
        return sorted({n for n in (*own, *self._stand_ins, *self._overrides) if n[0] != "_"})

    @property
    def _stand_ins(self) -> list[str]:
        return getattr(self.shim, "__all__", [])

    @property
    def _overrides(self) -> dict[str, Any]:
        return getattr(self.shim, "OVERRIDES", {})


def namespace(module: str) -> Namespace | None:
    """The contents of a module such as "torch.nn.init", if there is one."""
    parent, _, name = module.rpartition(".")
    if not parent:
        return Namespace(proa, importlib.import_module("proa.compat._shims"))
    if name.startswith("_") or not name.isidentifier() or (outer := namespace(parent)) is None:
        return None
    is_internal = outer.own is proa and name not in dir(proa)
    own, shim = None if is_internal else _child(outer.own, name), _child(outer.shim, name)
    if own or shim:
        return Namespace(own, shim)
    return outer if name in _FILES.get(parent, "").split() else None


def _child(package: ModuleType | None, name: str) -> ModuleType | None:
    if package is None or not hasattr(package, "__path__"):
        return None
    child = f"{package.__name__}.{name}"
    return importlib.import_module(child) if importlib.util.find_spec(child) else None
