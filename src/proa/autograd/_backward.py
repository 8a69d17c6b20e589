"""`grad` and `backward`: they check their arguments, and hand over to the engine or a recorder."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._errors import ShapeError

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
    """
    if not only_inputs or is_grads_batched:
        raise NotImplementedError("grad: only_inputs=False and is_grads_batched are not supported")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads needs allow_unused to be true or left out")
    targets = _differentiable("grad", "inputs", inputs)
    grads = list(_run("grad", outputs, grad_outputs, targets, retain_graph, create_graph))
    for position, target in enumerate(targets):
        if grads[position] is not None:
            continue
        if materialize_grads:
            grads[position] = zeros = _C_ops.full(target.shape, 0, target.dtype)
            zeros.requires_grad = bool(create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}, of shape"
                f" {tuple(target.shape)}; pass allow_unused=True if that is intended"
            )
    return tuple(grads)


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
    given = [None] * len(roots) if seeds is None else _as_list(seeds)
    if len(given) != len(roots):
        raise ValueError(f"{caller}: there are {len(roots)} outputs but {len(given)} gradients")
    weights = [_seed(caller, root, seed) for root, seed in zip(roots, given, strict=True)]
    options = (bool(create_graph if retain_graph is None else retain_graph), bool(create_graph))
    accumulate = caller == "backward"
    if recorder := _C.recorder_for(roots):
        return recorder.record_grad(roots, weights, targets, *options, accumulate)
    if accumulate:
        _C.backward(roots, weights, targets, *options)
        return ()
    return _C.grad(roots, weights, targets, *options)


def _as_list(items: Tensor | Iterable[Any]) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, Tensor) else [items]


def _differentiable(caller: str, role: str, given: Tensors) -> list[Tensor]:
    tensors = _as_list(given)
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
        return _C_ops.full(shape, 1, root.dtype)
    if not isinstance(seed, Tensor):
        raise TypeError(f"{caller}: a gradient must be a Tensor, not {type(seed).__name__}")
    if tuple(seed.shape) != shape:
        raise ShapeError(
            f"{caller}: a gradient of shape {tuple(seed.shape)} does not fit an output of {shape}"
        )
    return seed if seed.dtype is root.dtype else _C_ops.cast(seed, root.dtype)
