"""Branches, loops, the stacks of their gradients, checks and random draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from proa import ir
from proa.ir import Block, OpDesc, Size, TensorType, Value, ops
from proa.onnx._export.graph import Graph, Refusal, element_dtype, form
from proa.onnx._values import code_of
from proa.rules.dtypes import bool_, float64, int64
from proa.transforms._tape import ancestors

_COUNTERS = [TensorType((), int64), TensorType((), bool_)]  # the first inputs of a Loop's body


def _results(g: Graph, block: Block, arguments: Sequence[Value]) -> list[Value]:
    return ir.replay(g, block, dict(zip(block.inputs, arguments, strict=True)))


@form("cond")
def cond(g: Graph, op: OpDesc, pred: Value, *operands: Value) -> list[Value]:
    taken, other = (g.subgraph([], lambda x=x: _results(g, x, operands)) for x in op.blocks)
    return g.node_of(
        "If", [pred], [value.type for value in op.outputs], then_branch=taken, else_branch=other
    )


@form("while")
def while_loop(g: Graph, op: OpDesc, pred: Value, *operands: Value) -> list[Value]:
    (block,), count = op.blocks, len(op.outputs)
    body = g.subgraph(
        _COUNTERS + [value.type for value in block.inputs[:count]],
        lambda _, __, *carried: _results(g, block, [*carried, *operands[count:]]),
    )
    types = [value.type for value in op.outputs]
    return g.node_of("Loop", [None, pred, *operands[:count]], types, body=body)


def counted_loop(
    g: Graph, count: Size, starts: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`step` takes the turn and the carried values. What more it gives than those is stacked."""
    types = [value.type for value in starts]

    def body(turn: Value, goes_on: Value, *carried: Value) -> list[Value]:
        results = step(turn, *carried)
        types.extend(TensorType((count, *x.shape), x.dtype) for x in results[len(starts) :])
        return [goes_on, *results]

    graph = g.subgraph(_COUNTERS + types, body)
    inputs = [ir.literal(count, int64), ir.literal(True, bool_), *starts]
    results = g.node_of("Loop", inputs, types, body=graph)
    # After no turn at all, a runtime cannot know the shape of what is stacked.
    stacked = [g.node("Reshape", [x, g.sizes(x.shape)], x, allowzero=1) for x in results]
    return results[: len(starts)] + stacked[len(starts) :]


@form("size_from")
def size_from(g: Graph, op: OpDesc, count: Value) -> Value:
    shape = ops.cat([ops.reshape(count, (1,)), g.constant([0])], 0)
    return g.node("Expand", [ir.literal(False, bool_), shape], op.outputs[0])


@form("stack_sum", "push", "pop")
def stack(g: Graph, op: OpDesc, *inputs: Value) -> Any:
    out = op.outputs[0]
    dtype = element_dtype(out.dtype)
    if any(map(ir.is_stack, [*inputs[1:], *op.outputs[1:]])):
        raise Refusal(" (a second derivative of a loop)")
    if op.type == "push":
        return g.node("SequenceInsert", [inputs[0], g.cast(inputs[1], dtype)], out)
    if op.type == "pop":
        top = Value(op.outputs[1].shape, dtype)
        last = ir.literal(-1, int64)
        return g.node("SequenceErase", inputs, out), g.node("SequenceAt", [*inputs, last], top)
    return inputs[0] if inputs else g.node("SequenceEmpty", [], out, dtype=int(code_of(dtype)))


@form("checked")
def checked(g: Graph, op: OpDesc, input: Value, condition: Value, message: str) -> Value:
    """ONNX has no assertion, but an index out of range is an error that names its node."""
    failures = ops.sum(ops.logical_not(condition))
    result = g.node("Gather", [ops.unsqueeze(input, 0), failures], input)
    g.nodes[-1].name = message
    return result


@form("random_uniform", "random_normal", "random_integers", "random_permutation")
def draws(g: Graph, op: OpDesc, state: Value, *parameters: Any) -> Value:
    """The runtime's own generator draws, so nothing can make it repeat a draw."""
    if g.depth and g.repeats_blocks:
        raise Refusal(" in a branch or loop of a program that takes a gradient")
    met = [state, *(x for op in ancestors([state], differentiably=False) for x in op.operands)]
    if all(x.producer or x.number is not None or x in g.known for x in met):
        raise Refusal(" from a seed that the function sets")
    (out,) = op.outputs
    like = ops.full(out.shape, 0, out.dtype if out.dtype.is_floating_point else float64)
    found = g.apply("RandomNormalLike" if op.type == "random_normal" else "RandomUniformLike", like)
    if op.type == "random_permutation":
        return ops.ranked(found, 0, False, 0, out.shape[0])
    if op.type == "random_integers":
        _, low, high = parameters
        steps = ops.floor(ops.mul(found, ops.sub(ops.cast(high, float64), low)))
        return ops.minimum(ops.add(ops.cast(steps, int64), low), high - 1)
    if op.type == "random_uniform" and parameters[1].itemsize == 2:
        return ops.div(ops.floor(ops.mul(found, 256)), 256)  # rounding could give 1
    return found
