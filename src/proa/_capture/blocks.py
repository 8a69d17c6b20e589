"""Traces Python into a block that may or may not run, and tells its effects apart from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from proa import _C
from proa._C import Tensor
from proa._capture import gradients
from proa._capture.aliases import Alias, Memory
from proa._capture.histories import reached
from proa._capture.journal import Journal
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.tensors import Condition, Traced
from proa.autograd._recorder import recording
from proa.ir import Block, OpDesc, Value
from proa.ir import descriptors as described


class Write(NamedTuple):
    value: Value
    has_own_history: bool  # or else the tensor keeps the history that it had


class Trace:
    """An open block (see `ir.closed`), and what it would do to the tensors around it if it ran."""

    def __init__(self) -> None:
        self.block = Block()
        self.journal = Journal()
        self.writes: dict[Alias, Write] = {}
        self.grads: dict[Traced, Tensor | None] = {}
        self.doubts: dict[Memory, str] = {}
        self.conditions: list[tuple[Condition, bool]] = []  # each with whether it is met at the end
        self.freed: set[OpDesc] = set()

    def new_grads(self) -> dict[Traced, Tensor | None]:
        """While tracing, the `grad`s of outer tensors that have been assigned so far."""
        records = [x for x in self.journal.before if isinstance(x, Traced)]
        return {x: x.grad for x in records if self.journal.changed(x, "grad")}


@contextmanager
def tracing_block(state: State, name: str) -> Iterator[Trace]:
    """The code inside records into a block of its own. Afterwards, it is as if it had not run."""
    trace, builder = Trace(), state.builder
    journal, where = trace.journal, builder.source
    outer = builder.block, builder.journal, dict(state.sizes), set(state.rehearsal.freed)
    known, remainders = len(state.externals), len(state.remainders)
    totals, conditions = len(state.slots.totals), len(state.conditions)
    grads_known = {x for x in state.real_tensors() if x.grad_known}
    modes = _C.is_grad_enabled(), _C.get_default_dtype()
    builder.block, builder.journal = trace.block, journal
    try:
        with recording(state.recorder):
            yield trace
        with state.operation(name):
            if modes != (_C.is_grad_enabled(), _C.get_default_dtype()):
                raise CaptureError.at(f"{name}: the grad mode or default dtype is left changed")
            if state.remainders[remainders:]:
                raise gradients.outside_history_error(state.remainders[-1].where)
            if len(state.slots.totals) > totals:
                raise CaptureError.at(
                    f"{name}: a backward pass in here would add to the gradients of the program's"
                    " earlier runs; set them to None first, as zero_grad does"
                )
            _note_effects(trace, name)
            used = reached(value for request in journal.requests for value in request.values)
            pending = [x for x in state.conditions[conditions:] if used.isdisjoint(x.values)]
            trace.conditions = [(condition, condition.is_met()) for condition in pending]
    finally:
        del state.conditions[conditions:]
        trace.freed = state.rehearsal.freed
        builder.block, builder.journal, state.sizes, state.rehearsal.freed = outer
        builder.source = where
        journal.undo()
        state.leaves = {x: leaf for x, leaf in state.leaves.items() if leaf.owner is not journal}
        with state.operation(name):
            # What the block has found out about real tensors holds outside it too.
            state.catch_up(known)
            for traced in list(state.externals.values()):
                external = traced.external
                if external and external.grad_known and external not in grads_known:
                    external.grad_known = False
                    gradients.get_grad(state, traced)


def _note_effects(trace: Trace, name: str) -> None:
    journal = trace.journal
    trace.grads = trace.new_grads()
    for record, before in list(journal.before.items()):
        if isinstance(record, Memory):
            if record.doubt and not before["doubt"]:
                trace.doubts[record] = record.doubt
        elif isinstance(record, Traced):
            if not _only_detaches(record.alias, before["alias"]):
                raise CaptureError.at(f"{name}: `data` of a tensor from outside is assigned")
        elif record in journal.reflagged and journal.changed(record, "origin"):
            raise CaptureError.at(
                f"{name}: `requires_grad` of a tensor from outside is changed; set it beforehand,"
                " or on a detached copy"
            )
        elif not record.tracked:
            has_own_history = journal.changed(record, "origin")
            if has_own_history or (not record.parent and journal.changed(record.memory, "version")):
                trace.writes[record] = Write(record.current(), has_own_history)


def _only_detaches(alias: Alias, source: Alias) -> bool:
    """As after `p.data -= step`, which assigns `data` the memory that it has already."""
    links = takewhile(lambda link: link is not source, alias.lineage())
    return all(isinstance(link.view, described.DetachDescriptor) for link in links)


@contextmanager
def appending_to(state: State, block: Block) -> Iterator[None]:
    outer, state.builder.block = state.builder.block, block
    try:
        yield
    finally:
        state.builder.block = outer
