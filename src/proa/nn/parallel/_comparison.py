"""Finds where the ranks' models differ."""

from __future__ import annotations

from collections.abc import Mapping

from proa._C import Tensor
from proa.distributed._groups import ProcessGroup
from proa.distributed._objects import gathered_objects
from proa.nn._module import Module


def check_same_everywhere(
    caller: str,
    group: ProcessGroup,
    module: Module,
    with_buffers: bool,
    settings: Mapping[str, object],
) -> None:
    """Raises the same error on every rank."""
    own = {**settings, **_outline(module, with_buffers)}
    first, *others = gathered_objects(caller, group, own)
    ranks = group._channel.ranks
    for rank, other in zip(ranks[1:], others, strict=True):
        if difference := _difference(first, other):
            part, here, there = difference
            raise RuntimeError(
                f"{caller}: the ranks' models differ: {part} is {here} on rank {ranks[0]}, but"
                f" {there} on rank {rank}"
            )


def _outline(module: Module, with_buffers: bool) -> dict[str, str]:
    outline: dict[str, str] = {}
    first_names: dict[Tensor, str] = {}
    members = {
        "parameter": module.named_parameters(remove_duplicate=False),
        "buffer": module.named_buffers(remove_duplicate=False) if with_buffers else (),
    }
    for role, tensors in members.items():
        for name, tensor in tensors:
            text = f"{tensor.dtype.name} of shape {tuple(tensor.shape)}"
            if role == "parameter" and not tensor.requires_grad:
                text += " and frozen"
            first = first_names.setdefault(tensor, name)
            outline[f"the {role} {name}"] = text if first == name else f"tied to {first}"
    for name, part in module.named_modules():
        outline[f"the module {name}".rstrip()] = f"a {type(part).__name__}"
    return outline


def _difference(
    first: dict[str, object], other: dict[str, object]
) -> tuple[str, object, object] | None:
    for part in first | other:
        if first.get(part) != other.get(part):
            return part, first.get(part, "missing"), other.get(part, "missing")
    for position, (here, there) in enumerate(zip(first, other, strict=True)):
        if here != there:
            return f"what comes after {list(first)[position - 1]}", here, there
    return None
