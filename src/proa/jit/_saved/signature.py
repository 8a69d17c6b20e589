"""The inputs to save a compiled function for, from the calls that it has seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from proa.jit._export import InputSpec
from proa.jit._nests import leaves_of, mapped

Call = tuple[Sequence[Any], dict[str, Any]]


def generalised(seen: Sequence[Call]) -> list[Call]:
    """The latest call with ever fewer of its sizes left open. The last has none.

    At first those are each tensor's leading size, and the sizes that have changed between calls.
    """
    latest = seen[-1]
    alike = [_specs(call) for call in seen if call and _outline(call) == _outline(latest)]

    def opened(leading: bool, changed: bool, shared: bool) -> Call:
        names: dict[tuple[Any, ...], str] = {}
        specs = []
        for versions in zip(*alike, strict=True):
            shape: list[Any] = []
            for axis, sizes in enumerate(zip(*(spec.shape for spec in versions), strict=True)):
                if not ((leading and axis == 0) or (changed and len(set(sizes)) > 1)):
                    shape.append(sizes[-1])
                else:
                    shape.append(names.setdefault(sizes, f"size_{len(names)}") if shared else None)
            specs.append(replace(versions[-1], shape=tuple(shape)))
        remaining = iter(specs)
        call: Call = mapped(lambda x, _: next(remaining) if isinstance(x, InputSpec) else x, latest)
        return call

    choices = [(True, True, False), (True, True, True), (False, True, True), (False, False, False)]
    calls = [opened(*choice) for choice in choices]
    return [call for i, call in enumerate(calls) if call not in calls[i + 1 :]]


def _specs(call: Call) -> list[InputSpec]:
    return [leaf for leaf, _ in leaves_of(call) if isinstance(leaf, InputSpec)]


def _outline(call: Call) -> list[tuple[str, int]]:
    return [(name, len(x.shape)) for x, name in leaves_of(call) if isinstance(x, InputSpec)]
