"""Prints the rules as C++, Python, type stubs and a reference page."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from proa.rules.generate import cpp_bindings, cpp_ops, python_api, python_ir, scalar_ops
from proa.rules.generate.loops import loop_files
from proa.rules.generate.reference import reference_page
from proa.rules.scalar import Elementwise, trace
from proa.rules.schema import RuleBook, RuleError

_NOTICE = "Generated from src/proa/rules/ops. Edit the rules, not this file."


def generated_files(book: RuleBook) -> dict[str, str]:
    """The text of every generated file, by its path under the build folder."""
    scalar_source = scalar_ops.scalar_module(book)
    cpp = {
        "ops.h": cpp_ops.ops_header(book),
        "ops.cc": cpp_ops.ops_source(book),
        "entries.cc": cpp_bindings.entries_source(book),
        "kernels.h": cpp_bindings.kernels_header(book),
        "kernel_calls.cc": cpp_bindings.kernel_calls_source(book),
        **loop_files(_traceable_ops(book, scalar_source)),
    }
    python = {
        "_C_ops.py": python_api.OPS_MODULE,
        "_C_ops.pyi": python_api.ops_stub(book),
        "_generated/__init__.py": "",
        "_generated/functions.py": python_api.exports_module(book, "function"),
        "_generated/functional.py": python_api.exports_module(book, "functional"),
        "_generated/methods.pyi": python_api.methods_stub(book),
        "ir/_generated/__init__.py": "",
        "ir/_generated/descriptors.py": python_ir.descriptors_module(book),
        "ir/_generated/ops.py": python_ir.ops_module(book),
        "rules/_generated/__init__.py": "",
        "rules/_generated/scalar_ops.py": scalar_source,
    }
    return {
        **{f"generated/{name}": f"// {_NOTICE}\n{text}" for name, text in cpp.items()},
        **{f"python/proa/{name}": f"# {_NOTICE}\n{text}" for name, text in python.items()},
        "ops.md": reference_page(book),
    }


def write_changed(files: dict[str, str], folder: Path) -> None:
    """Leaves an unchanged file alone, so that the build need not compile it again."""
    for name, text in files.items():
        path = folder / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def _traceable_ops(book: RuleBook, scalar_source: str) -> list[Elementwise]:
    """Runs the scalar module, and tries each op here, where a fault can be tied to its rule."""
    namespace: dict[str, Any] = {}
    exec(scalar_source, namespace)
    ops: list[Elementwise] = list(namespace["ELEMENTWISE"].values())
    for op in ops:
        for dtype in op.dtypes:
            try:
                trace(op.function, op.operand_dtypes(dtype))
            except Exception as error:
                scalar = book.rules[op.name].scalar
                assert scalar is not None
                raise RuleError(scalar.where, f"{op.name} fails on {dtype}: {error}") from error
    return ops
