"""Maps a function over an axis of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import optree

from proa import _C_ops
from proa._C import Tensor
from proa._capture.structure import Structure, take_apart
from proa._errors import ShapeError
from proa.func._batch import Batch


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to each slice of its arguments, and stacks the results.

    `in_dims` gives the axis of each argument, or None for one that all examples share; `out_dims`
    says where the axis goes. Either may be nested as the values are. `func` runs once, on symbolic
    tensors, so it cannot read their values.
    """
    Batch("vmap", randomness, chunk_size)  # checks them now

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        tensors, structure = take_apart(args)
        dims = _dims("in_dims", tuple(in_dims) if isinstance(in_dims, list) else in_dims, structure)
        batches = {
            i: _moved("in_dims", tensors[i], d, 0) for i, d in enumerate(dims) if d is not None
        }
        _check_sizes([batch.shape[0] for batch in batches.values()])
        batch = Batch("vmap", randomness, chunk_size)
        with batch.tracing(tensors):
            given = [
                batch.example_of(batches[i]) if i in batches else x for i, x in enumerate(tensors)
            ]
            results, result_structure = take_apart(func(*structure.filled(given), **kwargs))
        size = next(iter(batches.values())).shape[0]
        dims = _dims("out_dims", out_dims, result_structure)
        placed = [_placed(*x, dim, size) for x, dim in zip(batch.run(results), dims, strict=True)]
        return result_structure.filled(placed)

    return mapped


def _dims(role: str, given: Any, structure: Structure) -> list[int | None]:
    """The dim of each tensor of a nest, from a nest that may stop short of its leaves."""
    if role == "out_dims" and structure.tree.is_leaf() and isinstance(given, tuple):
        (given,) = given
    nest = structure.tree.unflatten(range(len(structure.leaves)))
    try:
        prefix = optree.tree_structure(given, none_is_leaf=True)
        parts = zip(prefix.flatten_up_to(given), prefix.flatten_up_to(nest), strict=True)
        dims: dict[Any, Any] = {x: dim for dim, part in parts for x in optree.tree_leaves(part)}
    except ValueError:
        raise ValueError(f"vmap: {role} {given} does not match {structure.tree}") from None
    for position, dim in dims.items():
        if dim is not None and not isinstance(dim, int):
            raise TypeError(f"vmap: {role} must hold ints and None, but has {dim!r}")
        if dim is not None and position not in structure.positions:
            found = type(structure.leaves[position]).__name__
            raise TypeError(f"vmap: a value of type {found} has no dim; give it None in {role}")
    return [dims[position] for position in structure.positions]


def _check_sizes(sizes: list[int]) -> None:
    if not sizes:
        raise ValueError("vmap: there is no tensor to map over")
    if any(size != sizes[0] for size in sizes):
        raise ShapeError(f"vmap: the mapped dims must have one size, but have {sizes}")


def _moved(role: str, tensor: Tensor, source: int, destination: int) -> Tensor:
    rank = tensor.ndim
    if not (-rank <= source < rank and -rank <= destination < rank):
        raise IndexError(
            f"vmap: {role} has {source or destination}, but the shape is {tuple(tensor.shape)}"
        )
    order = [dim for dim in range(rank) if dim != source % rank]
    order.insert(destination % rank, source % rank)
    return tensor if order == sorted(order) else _C_ops.permute(tensor, order)


def _placed(result: Tensor, is_batched: bool, dim: int | None, size: int) -> Tensor:
    if dim is None:
        if is_batched:
            raise ValueError("vmap: out_dims has None for a result that differs between examples")
        return result
    return _moved(
        "out_dims", result if is_batched else _C_ops.expand(result, (size, *result.shape)), 0, dim
    )
