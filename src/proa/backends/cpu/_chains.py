"""Finds the layers whose weight is a constant, with the ops that can join their output store."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from proa.backends.cpu._layers import LAYERS
from proa.ir import Block, CallDescriptor, OpDesc, Program, Value
from proa.runtime._steps import Activation
from proa.transforms._folding import finite_number, rounded

_FLOORS, _CEILINGS = ("maximum", "clamp_min"), ("minimum", "clamp_max")
_GELU_SCALE = -math.sqrt(0.5)


@dataclass
class Chain:
    """`activation(ops[0] + bias + residual)`, where the first op's own bias counts as `bias`."""

    ops: list[OpDesc]
    bias: Value | None
    residual: Value | None = None
    activation: Activation = field(default_factory=Activation)

    @property
    def result(self) -> Value:
        return self.ops[-1].outputs[0]


class Chains:
    """Follows chains through those of a block's ops that are `available`."""

    def __init__(
        self, block: Block, results: Sequence[Value], available: Collection[OpDesc]
    ) -> None:
        self._available = set(available)
        self._readers: defaultdict[Value, list[OpDesc | None]] = defaultdict(list)
        for op in block.ops:
            for value in op.operands:
                self._readers[value].append(op)
        for value in results:
            self._readers[value].append(None)

    def take(self, layer: OpDesc) -> Chain:
        chain = Chain([layer], layer.inputs[2] if len(layer.inputs) > 2 else None)
        if chain.bias is None:
            chain.bias = self._take_addend(chain, _is_bias)
        chain.residual = self._take_addend(
            chain, lambda value, _: value.shape == chain.result.shape
        )
        if relu := self._sole_reader(chain.result, ("relu",)):
            chain.ops.append(relu)
        low = 0.0 if relu else self._take_bound(chain, _FLOORS, -math.inf)
        high = self._take_bound(chain, _CEILINGS, math.inf)
        gelu = self._gelu_of(chain.result)
        chain.ops += gelu
        chain.activation = Activation(low, high, bool(gelu))
        self._available.difference_update(chain.ops)
        return chain

    def _sole_reader(self, value: Value, types: Collection[str]) -> OpDesc | None:
        op, *others = self._readers[value] or [None]
        return op if not others and self._fits(op, value, types) else None

    def _fits(self, op: OpDesc | None, value: Value, types: Collection[str]) -> bool:
        if op is None or op not in self._available or op.type not in types:
            return False
        return op.outputs[0].type == value.type

    def _take_addend(self, chain: Chain, fits: Callable[[Value, OpDesc], bool]) -> Value | None:
        if (add := self._sole_reader(chain.result, ("add",))) is None:
            return None
        addend = _other(add, chain.result)
        if addend.dtype is not chain.result.dtype or addend.weak or not fits(addend, chain.ops[0]):
            return None
        chain.ops.append(add)
        return addend

    def _take_bound(self, chain: Chain, types: Collection[str], default: float) -> float:
        op = self._sole_reader(chain.result, types)
        if op is None or (bound := finite_number(_other(op, chain.result))) is None:
            return default
        chain.ops.append(op)
        return bound

    def _gelu_of(self, value: Value) -> list[OpDesc]:
        """The op itself, or its composite: value * (0.5 * erfc(value * scale))."""
        if whole := self._sole_reader(value, ("gelu",)):
            return [whole]
        readers = self._readers[value]
        if len(readers) != 2 or (scaled := readers[0]) is None:
            return []
        if not self._fits(scaled, value, ("mul",)) or not _scales(scaled, value, _GELU_SCALE):
            return []
        erfc = self._sole_reader(scaled.outputs[0], ("erfc",))
        halved = erfc and self._sole_reader(erfc.outputs[0], ("mul",))
        if erfc is None or halved is None or not _scales(halved, erfc.outputs[0], 0.5):
            return []
        gated = self._sole_reader(halved.outputs[0], ("mul",))
        return [scaled, erfc, halved, gated] if gated and gated is readers[1] else []


def fuse_chains(
    program: Program,
    layers: Sequence[OpDesc],
    assignment: Mapping[OpDesc, str],
    backends: Collection[str],
) -> list[OpDesc]:
    """The ops, with a `call` where each layer's chain ended. It takes from those `backends`."""
    if not layers:
        return program.ops
    available = [op for op in program.ops if assignment[op] in backends]
    chains = Chains(program, program.results, available)
    replaced: dict[OpDesc, list[OpDesc]] = {}
    for layer in layers:
        *first, last = chains.take(layer).ops
        if first:
            replaced |= {op: [] for op in first} | {last: [_as_call([*first, last])]}
    return [new for op in program.ops for new in replaced.get(op, [op])]


def _as_call(ops: list[OpDesc]) -> OpDesc:
    own = {op.outputs[0] for op in ops}
    read = [v for op in ops for v in op.operands if v not in own and v.number is None]
    block = Block(list(dict.fromkeys(read)), ops, list(ops[-1].outputs))
    return OpDesc(
        "call", (*block.inputs,), ops[-1].outputs, CallDescriptor("layer"), ops[0].source, (block,)
    )


def _other(op: OpDesc, value: Value) -> Value:
    return op.operands[op.operands[0] is value]


def _scales(product: OpDesc, value: Value, factor: float) -> bool:
    number = finite_number(_other(product, value))
    return number is not None and rounded(number, value.dtype) == rounded(factor, value.dtype)


def _is_bias(addend: Value, layer: OpDesc) -> bool:
    """Whether it has one element for each channel, along the channels' axis."""
    shape = layer.outputs[0].shape
    planar = LAYERS[layer.type].is_convolution and layer.descriptor.layout.startswith("NC")
    axis = 1 if planar else len(shape) - 1
    padded = (1,) * (len(shape) - addend.ndim) + tuple(addend.shape)
    return padded == tuple(size if d == axis else 1 for d, size in enumerate(shape))
