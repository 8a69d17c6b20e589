"""Makes one tensor of what several paths through a program give."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import optree

from proa import ir
from proa._C import Tensor
from proa._capture.aliases import Alias, Memory
from proa._capture.arguments import as_operand
from proa._capture.sizes import SymInt
from proa._capture.source import CaptureError
from proa._capture.state import State
from proa._capture.structure import NAMESPACE, same
from proa._capture.tensors import Traced
from proa._placement import HOST, on_device
from proa.ir import Shape, Size, Value, ops
from proa.rules.dtypes import DType


class _Undefined:
    def __repr__(self) -> str:
        return "UNDEFINED"


# A variable without a value. It takes the type of the other path's, and is zeros at run time.
UNDEFINED: Final[Any] = _Undefined()


def flattened(nest: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    return optree.tree_flatten(nest, none_is_leaf=True, namespace=NAMESPACE)


def aligned(first: Any, second: Any, what: str) -> tuple[list[Any], list[Any], optree.PyTreeSpec]:
    """The leaves of two nests, and their one structure. UNDEFINED may stand for a whole part."""
    sides = [flattened(first), flattened(second)]
    (_, one), (_, other) = sides
    mismatch = CaptureError.at(f"{what} must be nested alike, but are {one} and {other}")
    try:
        tree = one.broadcast_to_common_suffix(other)
    except ValueError:
        raise mismatch from None
    positions = tree.unflatten(range(tree.num_leaves))
    found = [[UNDEFINED] * tree.num_leaves for _ in sides]
    for (leaves, own), listed in zip(sides, found, strict=True):
        for leaf, part in zip(leaves, own.flatten_up_to(positions), strict=True):
            if isinstance(part, int):
                listed[part] = leaf
            elif leaf is not UNDEFINED:
                raise mismatch
    return found[0], found[1], tree


class Kind(NamedTuple):
    """What is known of a tensor whichever path it took."""

    shape: Shape
    dtype: DType
    requires_grad: bool = False
    is_number: bool = False
    may_be_leaf: bool = False  # one that requires grad
    doubt: str | None = None
    may_be_number: bool = False  # a tensor that stands for a Python number on some path
    device: int = HOST  # the host's only if it is so on every path

    @staticmethod
    def of(value: Value) -> Kind:
        return Kind(value.shape, value.dtype, value.requires_grad)

    @property
    def type(self) -> ir.TensorType:
        return ir.TensorType(self.shape, self.dtype)

    def new_value(self) -> Value:
        return Value(self.shape, self.dtype, requires_grad=self.requires_grad)

    def __str__(self) -> str:
        python = {"bool": "a bool", "int64": "an int", "float64": "a float"}
        return python[self.dtype.name] if self.is_number else f"a {Value(*self.type)} tensor"


class End(NamedTuple):
    """A leaf of a nest at the end of one path. Only tensors and numbers have a value."""

    item: Any
    value: Value | None = None
    kind: Kind | None = None
    memories: frozenset[Memory] = frozenset()  # all that it may lie in
    traced: Traced | None = None

    @staticmethod
    def of(state: State, item: Any) -> End:
        if isinstance(item, Tensor):
            traced = state.traced(item)
            value, memory = traced.alias.current(), traced.alias.memory
            if state.is_number(value):
                return End(item, value, Kind((), value.dtype, is_number=True), traced=traced)
            is_leaf = traced.may_be_leaf or traced.alias.origin is traced.leaf
            kind = Kind.of(value)._replace(
                may_be_leaf=is_leaf,
                doubt=memory.doubt,
                may_be_number=traced.may_be_number,
                device=item._device,
            )
            return End(item, value, kind, frozenset((memory, *memory.rivals)), traced)
        if isinstance(item, numbers.Real | SymInt):
            value = as_operand(item, "a result", lambda _: ir.literal(0))
            return End(item, value, Kind((), value.dtype, is_number=True))
        return End(item)

    def is_same(self, other: End) -> bool:
        if self.traced or other.traced:
            return self.traced is other.traced
        if isinstance(self.item, SymInt) and isinstance(other.item, SymInt):
            return self.item.size == other.item.size
        return same(self.item, other.item)

    @property
    def outlives_its_block(self) -> bool:
        """Whether `item` itself may be used after the block that gave it."""
        if self.traced:
            return self.traced.owner is None or self.traced.owner.is_open
        return not isinstance(self.item, SymInt)

    def kind_beside(self, other: Kind) -> Kind:
        """A number or UNDEFINED takes the form of the tensor on the other path."""
        if self.kind is None:
            return other._replace(shape=_outer_shape(other.shape, 0))
        if not self.kind.is_number or other.is_number:
            return self.kind
        weak, strong = Value((), self.kind.dtype, weak=True), Value((1,), other.dtype)
        fits = ops.result_type(weak, strong) is other.dtype
        return (
            Kind(_outer_shape(other.shape, 1), other.dtype, may_be_number=True, device=other.device)
            if fits
            else self.kind
        )

    def fitted(self, kind: Kind, other: Kind) -> Value:
        """The value as one of `kind`, which was joined from this and `other`."""
        shape = self.kind_beside(other).shape
        if self.value is None:
            return ops.full(shape, 0, kind.dtype)
        value = self.value if self.value.number is None else ops.cast(self.value, kind.dtype)
        value = ops.cast_to(value, kind.dtype)
        return value if value.shape == shape else ops.expand(value, shape)

    def __str__(self) -> str:
        return str(self.kind) if self.kind else repr(self.item)[:60]


def _outer_shape(shape: Shape, filler: int) -> Shape:
    """`shape` without the fresh symbols, which may mean nothing outside their block."""
    names = [tuple(map(ir.symbol, ir.symbols_in(size))) for size in shape]
    return tuple([filler if ir.fresh_names(x) else n for n, x in zip(shape, names, strict=True)])


def joined(first: End, second: End, what: str, new_size: Callable[[Size, Size], Size]) -> Kind:
    """`new_size` gives the symbol for two sizes that differ."""
    known = first.kind or second.kind
    if known and all(end.kind or end.item is UNDEFINED for end in (first, second)):
        a, b = first.kind_beside(second.kind or known), second.kind_beside(known)
        if a.is_number and b.is_number:
            return a._replace(dtype=max(a.dtype, b.dtype))
        if a.dtype is b.dtype and len(a.shape) == len(b.shape):
            sizes = zip(a.shape, b.shape, strict=True)
            return Kind(
                tuple([n if n == m else new_size(n, m) for n, m in sizes]),
                a.dtype,
                a.requires_grad or b.requires_grad,
                may_be_leaf=a.may_be_leaf or b.may_be_leaf,
                doubt=a.doubt or b.doubt,
                may_be_number=a.may_be_number or b.may_be_number,
                device=a.device or b.device,
            )
    raise CaptureError.at(
        f"{what} {first} and {second}; tensors must agree in dtype and number of dimensions, and"
        " anything but tensors and numbers must stay the same"
    )


def settled(result: Value, kind: Kind) -> Value:
    """An op's output, with a history only if some path gave it one."""
    result.requires_grad = kind.requires_grad
    needs_cut = result.dtype.is_floating_point and not kind.requires_grad and not kind.is_number
    return ops.detach(result) if needs_cut else result


def as_tensors(
    state: State,
    values: Sequence[Value],
    kinds: Sequence[Kind],
    memories: Sequence[frozenset[Memory]],
) -> list[Tensor]:
    """New tensors, each a rival of the `memories` that it may lie in, and of those that may too."""
    made: list[Traced] = []
    for value, kind, own in zip(values, kinds, memories, strict=True):
        if kind.is_number:
            state.numbers.add(value)
        traced = Traced(state.recorder, Alias(value), may_be_leaf=kind.may_be_leaf)
        traced.alias.memory.doubt, traced.may_be_number = kind.doubt, kind.may_be_number
        siblings = [
            x.alias.memory for x, theirs in zip(made, memories, strict=False) if theirs & own
        ]
        for rival in (*siblings, *(x for x in own if x.owner is None or x.owner.is_open)):
            traced.alias.memory.add_rival(rival)
        made.append(traced)
    tensors = []
    for traced, kind in zip(made, kinds, strict=True):
        with on_device(kind.device):
            tensors.append(traced.as_tensor())
    return tensors


def zeros_for_grad(state: State, traced: Traced) -> Tensor:
    """Stands for a `grad` of None on one path, where another path has a tensor."""
    shape, dtype = traced.alias.type
    return state.new_gradient(traced, ops.full(shape, 0, dtype))
