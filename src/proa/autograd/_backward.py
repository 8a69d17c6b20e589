"""`grad` and `backward`: they check their arguments, and hand over to the engine or a recorder."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import filled_like, moved
from proa.autograd._anomaly import is_anomaly_enabled

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the sum of `outputs`, weighted by `grad_outputs`, for each of `inputs`.

    With `create_graph` the results can be differentiated in turn. An input that the outputs do not
    depend on is an error, or gives None with `allow_unused`, or zeros with `materialize_grads`.
    With `is_grads_batched`, each row of `grad_outputs` gives a row of the results.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads needs allow_unused to be true or left out")
    targets = _differentiable("grad", "inputs", inputs)
    if is_grads_batched:
        return _row_by_row(
            as_list(outputs),
            targets,
            as_list(grad_outputs),
            retain_graph,
            create_graph,
            allow_unused,
            materialize_grads,
        )
    grads = list(_run("grad", outputs, grad_outputs, targets, retain_graph, create_graph))
    for position, target in enumerate(targets):
        if grads[position] is not None:
            continue
        if materialize_grads:
            grads[position] = zeros = filled_like(target, 0)
            zeros.requires_grad = bool(create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}, of shape"
                f" {tuple(target.shape)}; pass allow_unused=True if that is intended"
            )
    return tuple(grads)


def _row_by_row(
    outputs: list[Tensor],
    inputs: list[Tensor],
    seeds: list[Any],
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool | None,
    materialize: bool,
) -> tuple[Tensor | None, ...]:
    sizes = {x.shape[0] if isinstance(x, Tensor) and x.ndim else 0 for x in seeds}
    if len(sizes) != 1 or 0 in sizes:
        raise ShapeError("grad: with is_grads_batched, all grad_outputs need the same first axis")
    (size,), rows = sizes, []
    for row in range(size):
        retain = row < size - 1 or retain_graph
        weights = [_C_ops.select(x, 0, row) for x in seeds]
        rows.append(
            grad(
                outputs,
                inputs,
                weights,
                retain,
                create_graph,
                True,
                allow_unused,
                False,
                materialize,
            )
        )
    return tuple(stacked(parts, 0) for parts in zip(*rows, strict=True))


def stacked(parts: Sequence[Tensor | None], dim: int) -> Tensor | None:
    """Gradients along a new axis; None if all are."""
    model = next((part for part in parts if part is not None), None)
    if model is None:
        return None
    zeros = filled_like(model, 0)
    return _C_ops.cat([_C_ops.unsqueeze(zeros if x is None else x, dim) for x in parts], dim)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `grad` of each leaf, or of `inputs` alone."""
    targets = [] if inputs is None else _differentiable("backward", "inputs", inputs)
    distinct = list({id(target): target for target in targets}.values())
    _run("backward", tensors, grad_tensors, distinct, retain_graph, create_graph)


def _run(
    caller: str,
    outputs: Tensors,
    seeds: Seeds,
    targets: Sequence[Tensor],
    retain_graph: bool | None,
    create_graph: bool,
) -> Sequence[Tensor | None]:
    roots = _differentiable(caller, "outputs", outputs)
    given = [None] * len(roots) if seeds is None else as_list(seeds)
    if len(given) != len(roots):
        raise ValueError(f"{caller}: there are {len(roots)} outputs but {len(given)} gradients")
    weights = [_seed(caller, root, seed) for root, seed in zip(roots, given, strict=True)]
    options = (bool(create_graph if retain_graph is None else retain_graph), bool(create_graph))
    accumulate = caller == "backward"
    if recorder := _C.recorder_for(roots):
        if is_anomaly_enabled():
            warnings.warn(
                f"{caller}: anomaly detection does not look inside a compiled or mapped function",
                RuntimeWarning,
                stacklevel=3,
            )
        return recorder.record_grad(roots, weights, targets, *options, accumulate)
    if accumulate:
        _C.backward(roots, weights, targets, *options)
        return ()
    return _C.grad(roots, weights, targets, *options)


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, Tensor) else [items]


def _differentiable(caller: str, role: str, given: Tensors) -> list[Tensor]:
    tensors = as_list(given)
    if not tensors:
        raise ValueError(f"{caller}: {role} is empty")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: {role} must be Tensors, not {type(tensor).__name__}")
        if not tensor.requires_grad:
            raise RuntimeError(f"{caller}: tensor {position} of the {role} does not require grad")
    return tensors


def _seed(caller: str, root: Tensor, seed: Tensor | None) -> Tensor:
    shape = tuple(root.shape)
    if seed is None:
        if not all(isinstance(size, int) and size == 1 for size in shape):
            raise ShapeError(f"{caller}: an output of shape {shape} needs an explicit gradient")
        return filled_like(root, 1)
    if not isinstance(seed, Tensor):
        raise TypeError(f"{caller}: a gradient must be a Tensor, not {type(seed).__name__}")
    if tuple(seed.shape) != shape:
        raise ShapeError(
            f"{caller}: a gradient of shape {tuple(seed.shape)} does not fit an output of {shape}"
        )
    if seed._device != root._device:
        if shape:
            raise RuntimeError(
                f"{caller}: a gradient on {seed.device} does not fit an output on {root.device}"
            )
        seed = moved(seed, root._device)
    return seed if seed.dtype is root.dtype else _C_ops.cast(seed, root.dtype)
