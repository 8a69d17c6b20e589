"""The import hook that makes `torch` and its submodules."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from proa.compat import _messages
from proa.compat._namespaces import MISSING, Namespace, namespace


class AliasImporter(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in _messages.BINARY_PACKAGES and not _is_probe():
            raise ImportError(_messages.needs_binaries(fullname), name=fullname)
        if fullname.partition(".")[0] != "torch":
            return None
        if _is_probe() and not _exists(fullname):
            return None
        if (contents := namespace(fullname)) is None:
            # With a `name`, `from torch import x` would replace the message by its own.
            raise ModuleNotFoundError(_messages.lacks(fullname))
        # An origin in Proa also tells `compile` that the module's attributes need no guards.
        origin = getattr(contents.own or contents.shim, "__file__", None)
        spec = ModuleSpec(fullname, self, origin=origin, loader_state=contents, is_package=True)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        contents: Namespace = module.__spec__.loader_state

        def attribute(name: str) -> Any:
            full_name = f"{module.__name__}.{name}"
            if name == "__all__":
                return [n for n in contents.names() if contents.value(n) is not MISSING]
            if (value := contents.value(name)) is MISSING:
                if not _exists(full_name):
                    raise AttributeError(_messages.lacks(full_name), name=name, obj=module)
                value = importlib.import_module(full_name)
            setattr(module, name, value)  # so that the next use costs nothing extra
            return value

        vars(module).update(
            __doc__=(contents.own or contents.shim).__doc__,
            __getattr__=attribute,
            __dir__=lambda: sorted({*vars(module), *contents.names()}),
        )


def _exists(module: str) -> bool:
    try:
        return namespace(module) is not None
    except ModuleNotFoundError:  # it needs a package that is not installed
        return False


def _is_probe() -> bool:
    """Whether `importlib.util.find_spec` is asking, which expects an answer and no error."""
    frame = sys._getframe(2).f_back
    return frame is not None and frame.f_code is importlib.util.find_spec.__code__
