"""Prints the page of which PyTorch names the alias has, by asking the live package."""

from __future__ import annotations

import functools
import tomllib
from pathlib import Path

import proa
from proa.compat import _tensors
from proa.compat._namespaces import MISSING, namespace
from proa.compat._unavailable import Unavailable

CLASSES: dict[str, type] = {"torch.Tensor": proa.Tensor, "torch.nn.Module": proa.nn.Module}
OWN, STAND_IN, ABSENT = "In Proa", "Under the alias only", "Missing"


@functools.cache
def pytorch_names() -> dict[str, list[str]]:
    """The names in each of PyTorch's modules, and of `CLASSES`, that the page accounts for."""
    table = tomllib.loads(Path(__file__).with_name("pytorch_names.toml").read_text("utf-8"))
    return {section: sorted(set(names.split()), key=_order) for section, names in table.items()}


def status(section: str, name: str) -> str:
    if kind := CLASSES.get(section):
        stand_in = _tensors.STAND_INS.get(name, MISSING) if kind is proa.Tensor else MISSING
        value = getattr(kind, name, stand_in)
        return ABSENT if value is MISSING else STAND_IN if value is stand_in else OWN
    contents = namespace(section)
    if contents is None or (value := contents.value(name)) is MISSING:
        return ABSENT
    if isinstance(value, type) and issubclass(value, Unavailable):
        return ABSENT
    return STAND_IN if contents.own_value(name) is MISSING else OWN


def page() -> str:
    summary, details = [], []
    for section, names in pytorch_names().items():
        groups: dict[str, list[str]] = {OWN: [], STAND_IN: [], ABSENT: []}
        for name in names:
            groups[status(section, name)].append(f"`{name}`")
        counts = " | ".join(str(len(found)) for found in groups.values())
        summary.append(f"| `{section}` | {counts} |")
        details.append(f"## {section}")
        details += [f"**{title}:** {', '.join(found)}" for title, found in groups.items() if found]
    introduction = (
        f"Which of PyTorch's commonly used names Proa {proa.__version__} has. `make docs` writes "
        "this page. A name that is present may still refuse some of PyTorch's arguments; "
        "[Running PyTorch code](pytorch.md) lists the deliberate differences."
    )
    table = "\n".join([f"| | {OWN} | {STAND_IN} | {ABSENT} |", "|---|---|---|---|", *summary])
    return "\n\n".join(["# PyTorch coverage", introduction, table, *details])


def _order(name: str) -> tuple[str, str]:
    return name.lower(), name


if __name__ == "__main__":
    print(page())
