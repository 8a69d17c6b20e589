"""Turns the alias on, for this process and the workers that it starts."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

from proa.compat._alias import AliasImporter
from proa.compat._tensors import extend_tensors
from proa.distributed._launcher import translate_variables

_FOR_WORKERS = os.path.join(os.path.dirname(__file__), "_path")


def install() -> None:
    """Makes `import torch` give Proa from now on, also in the workers of `multiprocessing`.

    It is refused once PyTorch itself has been imported, and does nothing a second time.
    """
    if any(isinstance(finder, AliasImporter) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError(
            "proa.compat.install: PyTorch is already imported, and its tensors do not mix with "
            "Proa's; call install() before anything imports torch, or use `proa exec`"
        )
    extend_tensors()
    translate_variables()
    if _FOR_WORKERS not in sys.path:
        # No earlier than it has to be, since scripts take `sys.path[0]` for their own folder.
        rivals = (i for i, entry in enumerate(sys.path) if PathFinder.find_spec("torch", [entry]))
        sys.path.insert(next(rivals, len(sys.path)), _FOR_WORKERS)
    importer = AliasImporter()
    sys.meta_path.insert(0, importer)
    # Not by an import, since a worker gets here in the middle of `import torch`.
    spec = importer.find_spec("torch")
    assert spec is not None
    sys.modules["torch"] = importlib.util.module_from_spec(spec)
    importer.exec_module(sys.modules["torch"])
