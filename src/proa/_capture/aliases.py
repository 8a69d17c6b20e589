"""Views and in-place writes as pure ops.

The tensors on one piece of memory form a tree, in which each child is a view of its parent. A write
climbs to the root through each view's `inverse`; a view that is read afterwards is taken afresh.
Everything here emits into the current builder.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proa import ir
from proa._capture import journal
from proa._capture.journal import Journal, changing
from proa._capture.source import CaptureError, user_line
from proa.ir import OPS, BaseDescriptor, Shape, Value, ops
from proa.ir import descriptors as described
from proa.rules.dtypes import bool_, int64

Strides = tuple[int, ...]

# Strides only decide whether a reshape copies, so any typical size will do for a symbol.
_SAMPLE_SIZES: dict[str, int] = defaultdict(lambda: 5040)


@dataclass(eq=False)
class Memory:
    version: int = 0
    on_write: Callable[[bool], None] | None = None  # told whether the write has a history
    rivals: tuple[Memory, ...] = ()  # which are this memory on some paths through the program only
    doubt: str | None = None  # why its contents are not known, once a rival has been written
    owner: Journal | None = field(default_factory=journal.current)

    def add_rival(self, other: Memory) -> None:
        changing(other)
        self.rivals += (other,)
        other.rivals += (self,)

    def advance(self) -> None:
        changing(self)
        self.version += 1
        for rival in self.rivals:
            rival.cast_doubt(f"the write at {user_line()}")

    def cast_doubt(self, cause: str) -> None:
        changing(self)
        self.doubt = self.doubt or cause
        if self.on_write:  # the caller has this memory, and may read it at any time
            self.check_is_known()

    def check_is_known(self) -> None:
        if self.doubt:
            raise CaptureError.at(
                f"whether {self.doubt} changes another tensor depends on the way that a branch or"
                " loop takes, since the two share memory on some ways only; clone one of them"
            )


class Pick(NamedTuple):
    """The view `select`, at a position that is known only when the program runs."""

    dim: int
    position: Value  # 0-d, and counted from the start

    def taken(self, source: Value) -> Value:
        before, after = source.shape[: self.dim], source.shape[self.dim + 1 :]
        index = ops.expand(self.position, (*before, 1, *after))
        return ops.reshape(ops.gather(source, self.dim, index), (*before, *after))

    def put(self, target: Value, value: Value) -> Value:
        size, after = target.shape[self.dim], target.ndim - self.dim - 1
        # Scattered, not compared, so that a position out of range is an error.
        none, one = ops.full((size,), 0, int64), ops.full((1,), 1, int64)
        hits = ops.scatter_add(none, 0, ops.reshape(self.position, (1,)), one)
        mask = ops.reshape(ops.cast(hits, bool_), (size, *[1] * after))
        return ops.where(mask, ops.unsqueeze(value, self.dim), target)


View = BaseDescriptor | Pick


class Alias:
    """One tensor's place in the tree."""

    def __init__(
        self,
        value: Value,
        strides: Strides | None = None,
        parent: Alias | None = None,
        view: View | None = None,
        tracked: bool = False,
    ) -> None:
        self.strides = _sample(ir.contiguous_strides(value.shape)) if strides is None else strides
        self.owner = journal.current()
        self.parent = parent
        self.view = view
        self.tracked = tracked  # whether gradients pass from here to the parent
        self.memory: Memory = parent.memory if parent else Memory()
        # What a gradient "by this tensor" is taken by. Writes outside autograd leave it alone.
        self.origin = value
        self._value = value
        self._version = self.memory.version

    @property
    def type(self) -> ir.TensorType:
        return self._value.type

    def lineage(self) -> Iterator[Alias]:
        """This alias, its parent, and so on to the root."""
        alias: Alias | None = self
        while alias:
            yield alias
            alias = alias.parent

    def base(self) -> Alias:
        """The furthest ancestor that gradients reach."""
        return next(alias for alias in self.lineage() if not alias.tracked)

    def read(self) -> Value:
        self.memory.check_is_known()
        return self.current()

    def current(self) -> Value:
        """As `read`, for a value that is only passed on together with any doubt about it."""
        stale = []
        for alias in self.lineage():
            if alias._version == self.memory.version:
                break
            stale.append(alias)
        for alias in reversed(stale):
            assert alias.parent and alias.view
            alias._hold(_taken(alias.parent._value, alias.view), alias.tracked)
        return self._value

    def set_history(self, value: Value, origin: Value) -> None:
        """Gives the same elements another history, and cuts this alias off from its parent's."""
        changing(self)
        if tracing := journal.current():
            tracing.reflagged.add(self)
        self._value, self.origin, self.tracked = value, origin, False
        self._version = self.memory.version

    def write(self, value: Value, tracked: bool) -> None:
        """`value` has this alias's type. Unless `tracked`, every history stays as it is."""
        written = []
        for alias in self.lineage():
            written.append((alias, value, tracked))
            if alias.parent and alias.view:
                if alias.overlaps_itself():
                    raise CaptureError.at(
                        "a write through part of an expanded or unfolded tensor cannot be captured"
                    )
                tracked = tracked and alias.tracked
                value = _write_through(alias.parent.read(), alias.view, value)
        self.memory.advance()
        for alias, value, tracked in written:
            # A tracked view is left stale: its later uses must lead back through its base.
            if not alias.tracked:
                alias._hold(value, tracked)
        if self.memory.on_write:
            self.memory.on_write(tracked and value.requires_grad)

    def overlay(self, value: Value) -> None:
        """Takes in, at a root, what was written to the same memory through another tensor."""
        self.resume(value, False)

    def resume(self, value: Value, own_history: bool) -> None:
        """Takes in what a block has written here. The root must come before its views."""
        if self.parent is None:
            self.memory.advance()
        self._hold(value, own_history)

    def _hold(self, value: Value, own_history: bool) -> None:
        changing(self)
        if own_history:
            self.origin = value
        else:
            value = ops.detach(value)
            if self._value.requires_grad:
                value = ops.reattach(value, self._value)
        self._value, self._version = value, self.memory.version

    def overlaps_itself(self) -> bool:
        """Whether several indices may reach one element, as after `expand` or `unfold`."""
        sizes, reach = _sample(self.type.shape), 0
        for stride, size in sorted(zip(self.strides, sizes, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in sizes
            reach += stride * max(size - 1, 0)
        return False

    def viewed(self, view: View, tracked: bool) -> Alias:
        """The result of a primitive view op: a child, or a new root where eager mode would copy."""
        source = self.read()
        if isinstance(view, described.DetachDescriptor):
            tracked = False
        elif not tracked:
            source = ops.detach(source)
        value = _taken(source, view)
        strides = _strides_of(view, source, self.strides)
        if len(strides) != value.ndim:
            return Alias(value)
        return Alias(value, strides, self, view, tracked)


def primitive_views(view: BaseDescriptor, source: Value) -> list[BaseDescriptor]:
    """The chain of primitive views that a view op stands for."""
    if OPS[view.op_type].is_primitive:
        return [view]
    with ir.Builder(ir.Block()) as scratch:
        ir.emit_composite((source,), view)
    return [
        part for op in scratch.block.ops for part in primitive_views(op.descriptor, op.operands[0])
    ]


def _taken(source: Value, view: View) -> Value:
    return view.taken(source) if isinstance(view, Pick) else ir.make((source,), view)[0]


def _write_through(parent: Value, view: View, value: Value) -> Value:
    if isinstance(view, Pick):
        return view.put(parent, value)
    info = OPS[view.op_type]
    assert info.inverse is not None
    return info.inverse(*info.bind((parent,), view), value)


def _sample(shape: Shape) -> Strides:
    return tuple([ir.evaluate(size, _SAMPLE_SIZES) for size in shape])


def _strides_of(view: View, source: Value, strides: Strides) -> Strides:
    if isinstance(view, Pick):
        return strides[: view.dim] + strides[view.dim + 1 :]

    def sampled(argument: Any) -> Any:
        if isinstance(argument, Value):
            return Value(_sample(argument.shape), argument.dtype)
        return _sample(argument) if isinstance(argument, tuple) else _sample((argument,))[0]

    info = OPS[view.op_type]
    assert info.strides is not None
    arguments = [sampled(argument) for argument in info.bind((source,), view)]
    if isinstance(view, described.ReshapeDescriptor):
        shape = arguments[1]
        if math.prod(shape) != math.prod(arguments[0].shape):  # the sample sizes do not fit it
            return _sample(ir.contiguous_strides(shape))
    return _sample(info.strides(*arguments, strides))
