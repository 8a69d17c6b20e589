"""Whole Jacobians: a product for each row or column of the identity, in one batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from proa import _C_ops
from proa._C import Tensor
from proa._capture.structure import take_apart
from proa._placement import filled_like, on_device
from proa.func._batch import Batch
from proa.func._tape import ArgNums, Tape, of_chosen

Function = Callable[..., Any]


def jacrev(
    func: Function, argnums: ArgNums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, row by row: best for few outputs.

    Each block has the output's shape followed by the input's. `func` runs on symbolic tensors,
    unless `chunk_size` is 1, which takes the rows in a plain loop and lets it read values.
    """
    return _jacobian("jacrev", func, argnums, has_aux, "same", chunk_size)


def jacfwd(
    func: Function, argnums: ArgNums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """As `jacrev`, but column by column: best for few inputs."""
    return _jacobian("jacfwd", func, argnums, has_aux, randomness, None)


def hessian(func: Function, argnums: ArgNums = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)


def _jacobian(
    caller: str,
    func: Function,
    argnums: ArgNums,
    has_aux: bool,
    randomness: str,
    chunk_size: int | None,
) -> Function:
    reverse = caller == "jacrev"
    Batch(caller, randomness, chunk_size)  # checks them now

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        function, primals = of_chosen(caller, func, argnums, args, kwargs)
        if chunk_size == 1:
            tape = Tape(caller, function, primals, has_aux)
            stacked, aux = _looped(tape), tape.aux()
        else:
            batch = Batch(caller, randomness, chunk_size)
            with batch.tracing(take_apart(args)[0]):
                tape = Tape(caller, function, primals, has_aux)
                with batch.outside():
                    basis = _basis(tape.outputs if reverse else tape.inputs)
                product = tape.pull_back if reverse else tape.push_forward
                products = product([batch.example_of(part) for part in basis])
                extras, aux_structure = take_apart(tape.aux())
            found = batch.run([*products, *extras])
            count = basis[0].shape[0]
            stacked = [x if many else _C_ops.expand(x, (count, *x.shape)) for x, many in found]
            aux = aux_structure.filled([x for x, _ in found[len(products) :]])
        blocks = _blocks(tape, stacked, reverse)
        jacobian = tape.output_structure.filled([tape.input_structure.filled(x) for x in blocks])
        return (jacobian, aux) if has_aux else jacobian

    return differentiated


def _spans(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    """Where each tensor's elements lie when those of all are numbered in turn."""
    spans, start = [], 0
    for tensor in tensors:
        spans.append((start, start := start + tensor.shape.numel()))
    return spans


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The identity matrix on all the tensors' elements, with its columns cut up and shaped."""
    spans = _spans(tensors)
    count = spans[-1][1]
    return [
        _C_ops.reshape(
            _C_ops.cast(_iota(count, x).unsqueeze(1) == _iota(end - start, x) + start, x.dtype),
            (count, *x.shape),
        )
        for x, (start, end) in zip(tensors, spans, strict=True)
    ]


def _iota(count: int, beside: Tensor) -> Tensor:
    with on_device(beside._device):
        return _C_ops.iota(count)


def _looped(tape: Tape) -> list[Tensor]:
    spans, rows = _spans(tape.outputs), []
    for row in range(spans[-1][1]):
        seeds = [
            _C_ops.reshape(_C_ops.cast(_iota(end - start, x) == row - start, x.dtype), x.shape)
            for x, (start, end) in zip(tape.outputs, spans, strict=True)
        ]
        rows.append([_C_ops.unsqueeze(grad, 0) for grad in tape.pull_back(seeds)])
    return [
        _C_ops.cat([filled_like(x, 0, (0, *x.shape)), *(row[i] for row in rows)])
        for i, x in enumerate(tape.inputs)
    ]


def _blocks(tape: Tape, stacked: Sequence[Tensor], reverse: bool) -> list[list[Any]]:
    """The block of each output and input, from products that are stacked along a first axis."""
    spans = _spans(tape.outputs if reverse else tape.inputs)

    def block(i: int, output: Tensor, j: int, input: Tensor) -> Tensor:
        part = _C_ops.slice(stacked[j if reverse else i], 0, *spans[i if reverse else j])
        if not reverse:
            part = _C_ops.permute(part, [*range(1, part.ndim), 0])
        return _C_ops.reshape(part, (*output.shape, *input.shape))

    return [
        [block(i, output, j, input) for j, input in enumerate(tape.inputs)]
        for i, output in enumerate(tape.outputs)
    ]
