"""Products with the Jacobian of a graph that exists already. None stands for no connection."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from proa import _C_ops
from proa._C import Tensor
from proa._placement import filled_like, on_device
from proa.autograd._backward import grad, stacked
from proa.autograd._function import transposing

Found = Sequence[Tensor | None]


def pull_back(
    outputs: Found, inputs: Sequence[Tensor], seeds: Found, create_graph: bool, retain: bool = True
) -> Found:
    live = [
        (output, seed)
        for output, seed in zip(outputs, seeds, strict=True)
        if output is not None and seed is not None and output.requires_grad
    ]
    if not live:
        return [None] * len(inputs)
    roots, weights = zip(*live, strict=True)
    return grad(roots, inputs, weights, retain or create_graph, create_graph, allow_unused=True)


def push_forward(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Callable[[Found, bool], Found]:
    """A function of the tangents and `create_graph`: `pull_back` is linear, so its transpose."""
    tracked = [x for x in outputs if x.requires_grad]
    zeros = [filled_like(x, 0).requires_grad_() for x in tracked]
    with transposing():
        grads = pull_back(tracked, inputs, zeros, True)

    def product(tangents: Found, create_graph: bool) -> Found:
        found = iter(pull_back(grads, zeros, tangents, create_graph))
        return [next(found) if x.requires_grad else None for x in outputs]

    return product


def jacobian_by_rows(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[Found]:
    """For each output and input, a block with the output's shape followed by the input's."""
    blocks: list[Found] = []
    for output in outputs:
        rows = [pull_back([output], inputs, [unit], create_graph) for unit in _units(output)]
        parts = [stacked([row[j] for row in rows], 0) for j in range(len(inputs))]
        blocks.append([_shaped(part, output, x) for part, x in zip(parts, inputs, strict=True)])
    return blocks


def jacobian_by_columns(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[Found]:
    blocks: list[list[Tensor | None]] = [[] for _ in outputs]
    for input in inputs:
        product = push_forward(outputs, [input])
        columns = [product([unit], create_graph) for unit in _units(input)]
        for i, output in enumerate(outputs):
            blocks[i].append(_shaped(stacked([x[i] for x in columns], -1), output, input))
    return list(blocks)


def _units(tensor: Tensor) -> Iterator[Tensor]:
    with on_device(tensor._device):
        positions = _C_ops.reshape(_C_ops.iota(tensor.shape.numel()), tensor.shape)
    return (_C_ops.cast(positions == i, tensor.dtype) for i in range(tensor.shape.numel()))


def _shaped(block: Tensor | None, output: Tensor, input: Tensor) -> Tensor | None:
    return None if block is None else _C_ops.reshape(block, (*output.shape, *input.shape))
