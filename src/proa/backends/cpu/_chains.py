"""Finds the layers whose weight is a constant, with the ops that can join their output store."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from proa.backends.cpu._layers import LAYERS
from proa.ir import OPS, Block, Builder, CallDescriptor, OpDesc, Program, Value
from proa.rules.dtypes import DType
from proa.runtime._steps import CURVES, Activation
from proa.transforms import decompose, simplify
from proa.transforms._folding import finite_number, rounded

_rounded = functools.lru_cache(maxsize=256)(rounded)
_FLOORS, _CEILINGS = ("maximum", "clamp_min"), ("minimum", "clamp_max")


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
        chain.activation = Activation(low, high, self._take_curve(chain))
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

    def _take_curve(self, chain: Chain) -> int:
        value = chain.result
        for number, name in enumerate(CURVES, 1):
            if whole := self._sole_reader(value, (name,)):
                chain.ops.append(whole)
                return number
            if parts := self._parts_like(_composite(name, value.dtype), value):
                chain.ops += parts
                return number
        return 0

    def _parts_like(self, model: Program, value: Value) -> list[OpDesc]:
        """The ops that do to `value` what the model's do to its input, and serve nothing else."""
        twins, parts = {model.inputs[0]: value}, []
        for part in model.ops:
            wanted = [twins.get(x) or _rounded_number(x, value) for x in part.operands]
            for op in self._readers[next(twins[x] for x in part.operands if x in twins)]:
                if (
                    op in self._available
                    and op
                    and op.type == part.type
                    and op.outputs[0].shape == value.shape
                ):
                    found = [
                        x if x in twins.values() else _rounded_number(x, value) for x in op.operands
                    ]
                    if found == wanted:
                        twins[part.outputs[0]] = op.outputs[0]
                        parts.append(op)
                        break
            else:
                return []
        inner = list(twins.values())[:-1]
        return parts if all(op in parts for x in inner for op in self._readers[x]) else []


@functools.cache
def _composite(op_type: str, dtype: DType) -> Program:
    """An activation as a backend that wants its parts gets it."""
    program = Program([Value((2,), dtype)])
    with Builder(program):
        program.outputs = [OPS[op_type].make(*program.inputs)]
    return simplify(decompose(program))


def _rounded_number(operand: Value, beside: Value) -> object:
    number = finite_number(operand)
    return None if number is None else _rounded(number, beside.dtype)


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


def _is_bias(addend: Value, layer: OpDesc) -> bool:
    """Whether it has one element for each channel, along the channels' axis."""
    shape = layer.outputs[0].shape
    planar = LAYERS[layer.type].is_convolution and layer.descriptor.layout.startswith("NC")
    axis = 1 if planar else len(shape) - 1
    padded = (1,) * (len(shape) - addend.ndim) + tuple(addend.shape)
    return padded == tuple(size if d == axis else 1 for d, size in enumerate(shape))
