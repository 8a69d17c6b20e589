"""Decides which backend runs each op, and whether a fused op stays whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from proa.ir import (
    CONTROL_FLOW,
    OPS,
    Block,
    Builder,
    OpDesc,
    Program,
    SourceLine,
    communicates,
    emit_composite,
    is_stack,
)
from proa.runtime._backend import Backend
from proa.runtime._devices import DeviceBackend


class Refusal(NamedTuple):
    """Why a backend did not get an op."""

    op_type: str
    backend: str
    reason: str
    source: SourceLine | None

    def __str__(self) -> str:
        where = f" (at {self.source})" if self.source else ""
        return f"{self.op_type} is not on {self.backend}: {self.reason}{where}"


class UnsupportedError(NotImplementedError):
    """None of the listed backends takes some ops. `refusals` has each backend's reasons."""

    __module__ = "proa.runtime"

    def __init__(self, message: str, refusals: Sequence[Refusal] = ()) -> None:
        super().__init__("\n  ".join([message, *map(str, refusals)]))
        self.refusals = tuple(refusals)


class Assigner:
    def __init__(self, backends: Sequence[Backend]) -> None:
        self.backends = backends
        self.has_device = any(isinstance(backend, DeviceBackend) for backend in backends)
        self._verdicts: dict[Hashable, str | None] = {}

    def keeps_whole(self, op: OpDesc) -> bool:
        """False where a backend takes a fused op as its parts before any takes it whole."""
        for backend in self.backends:
            if self._why_not(backend, op) is None:
                return backend.wants_whole(op)
        return False

    def taker_of(self, op: OpDesc) -> Backend | None:
        """The first backend that runs a `cond` or `while` of fixed shapes whole, if any does."""
        if op.type not in CONTROL_FLOW or communicates(op):
            return None
        inner = [part for block in op.blocks for part in block.walk()]
        if any(is_stack(x) for part in (op, *inner) for x in (*part.operands, *part.outputs)):
            return None
        return next((backend for backend in self.backends if backend.takes_control_flow(op)), None)

    def assign(self, program: Program) -> tuple[dict[OpDesc, str], dict[OpDesc, list[Refusal]]]:
        """Each op's backend, and why the backends before it were passed over."""
        assignment: dict[OpDesc, str] = {}
        fallbacks: dict[OpDesc, list[Refusal]] = {}
        homeless: list[Refusal] = []
        for op in program.ops:
            refusals: list[Refusal] = []
            if taker := self.taker_of(op):
                assignment[op], fallbacks[op] = taker.name, refusals
                continue
            for backend in self.backends:
                reason = self._why_not(backend, op)
                if reason is None and not _is_asked_whole(backend, op):
                    reason = "it is taken only as its parts"
                if reason is None:
                    assignment[op] = backend.name
                    fallbacks[op] = refusals
                    break
                refusals.append(Refusal(op.type, backend.name, reason, op.source))
            else:
                homeless += refusals
        if homeless:
            names = [backend.name for backend in self.backends]
            types = ", ".join(dict.fromkeys(refusal.op_type for refusal in homeless))
            message = f"none of the backends {names} takes {types}"
            raise UnsupportedError(message, list(dict.fromkeys(homeless)))
        return assignment, fallbacks

    def _why_not(self, backend: Backend, op: OpDesc) -> str | None:
        """Of the op itself, or of its parts, whichever way the backend wants it."""
        if _is_asked_whole(backend, op):
            return backend.why_not(op)
        operands = [v and (v.shape, v.dtype, v.weak, v.number) for v in op.inputs]
        key = (backend.name, op.descriptor, *operands)
        if key not in self._verdicts:
            self._verdicts[key] = self._why_not_as_parts(backend, op)
        return self._verdicts[key]

    def _why_not_as_parts(self, backend: Backend, op: OpDesc) -> str | None:
        with Builder(Block()) as builder:
            emit_composite(op.inputs, op.descriptor)
        # Views cost nothing, so they do not count as work that the backend would do.
        parts = [part for part in builder.block.ops if OPS[part.type].kind != "view"]
        refused = [(p.type, why) for p in parts if (why := self._why_not(backend, p)) is not None]
        if not refused or 2 * len(refused) < len(parts):
            return None
        return "; ".join(
            f"its part {type_} is refused: {why}" for type_, why in dict(refused).items()
        )


def distinct(refusals: Iterable[Sequence[Refusal]]) -> list[Refusal]:
    return list(dict.fromkeys(refusal for each in refusals for refusal in each))


def _is_asked_whole(backend: Backend, op: OpDesc) -> bool:
    return OPS[op.type].is_primitive or backend.wants_whole(op)
