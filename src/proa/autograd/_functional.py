"""Jacobians and Hessians of a function, by calling it and then `grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from proa import _C_ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import filled_like
from proa.autograd._grad_mode import enable_grad
from proa.autograd._jacobian import jacobian_by_columns, jacobian_by_rows, pull_back, push_forward

_Function = Callable[..., Any]
_Tensors = Tensor | tuple[Tensor, ...]


class _Run:
    """A call of the function on inputs of its own."""

    def __init__(
        self, caller: str, func: _Function, inputs: _Tensors, create_graph: bool, strict: bool
    ) -> None:
        self.caller, self.create_graph, self.strict = caller, create_graph, strict
        self.given = inputs
        self.inputs = [self._own(x) for x in _tensors(caller, "inputs", inputs)]
        self.returned = func(*self.inputs)
        self.outputs = _tensors(caller, "outputs", self.returned)

    def _own(self, tensor: Tensor) -> Tensor:
        if self.create_graph and tensor.requires_grad:
            return _C_ops.reshape(tensor, tensor.shape)
        return _C_ops.detach(tensor).requires_grad_()

    def filled(
        self, found: Sequence[Tensor | None], models: Sequence[Tensor], role: str
    ) -> list[Tensor]:
        for position, tensor in enumerate(found):
            if self.strict and tensor is None:
                raise RuntimeError(
                    f"{self.caller}: the derivative for {role} {position} is zero, since nothing"
                    " connects the two; pass strict=False if that is intended"
                )
        return [
            filled_like(model, 0) if tensor is None else tensor
            for tensor, model in zip(found, models, strict=True)
        ]

    def nested(self, tensors: Sequence[Any], like: Any) -> Any:
        if not self.create_graph:
            tensors = [_C_ops.detach(x) if isinstance(x, Tensor) else x for x in tensors]
        return tuple(tensors) if isinstance(like, tuple) else tensors[0]

    def vectors(self, v: _Tensors | None, models: Sequence[Tensor]) -> list[Tensor]:
        if v is None:
            if len(models) != 1 or models[0].shape.numel() != 1:
                raise RuntimeError(f"{self.caller}: v may be left out only if it is one number")
            return [filled_like(models[0], 1)]
        vectors = _tensors(self.caller, "v", v)
        found, expected = ([tuple(x.shape) for x in xs] for xs in (vectors, models))
        if found != expected:
            raise ShapeError(f"{self.caller}: v must have the shapes {expected}, but has {found}")
        return vectors

    def gradient(self) -> list[Tensor]:
        """Of a function that gives one number, ready to be differentiated."""
        if not isinstance(self.returned, Tensor) or self.returned.shape.numel() != 1:
            shapes = [tuple(x.shape) for x in self.outputs]
            raise ShapeError(f"{self.caller}: the function must give one number, not {shapes}")
        grads = pull_back(self.outputs, self.inputs, self.vectors(None, self.outputs), True)
        return self.filled(grads, self.inputs, "input")

    def blocks(self, outputs: Sequence[Tensor], like: Any, strategy: str) -> Any:
        if strategy not in ("reverse-mode", "forward-mode"):
            raise ValueError(
                f'{self.caller}: the strategy must be "reverse-mode" or "forward-mode", not'
                f" {strategy!r}"
            )
        compute = jacobian_by_rows if strategy == "reverse-mode" else jacobian_by_columns
        rows = []
        for i, row in enumerate(compute(outputs, self.inputs, self.create_graph)):
            shape = outputs[i].shape
            models = [_C_ops.expand(x, (*shape, *x.shape)) for x in self.inputs]
            rows.append(self.nested(self.filled(row, models, f"output {i} by input"), self.given))
        return self.nested(rows, like)

    def with_product(self, found: Sequence[Tensor | None], of_inputs: bool) -> tuple[Any, Any]:
        models, role = (self.inputs, "input") if of_inputs else (self.outputs, "output")
        product = self.filled(found, models, role)
        like = self.given if of_inputs else self.returned
        return self.nested(self.outputs, self.returned), self.nested(product, like)


def _tensors(caller: str, role: str, given: Any) -> list[Tensor]:
    items = list(given) if isinstance(given, tuple) else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(
                f"{caller}: the {role} must be a Tensor or a tuple of them, but include a"
                f" {type(item).__name__}"
            )
    return items


def jacobian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and input, a block with the output's shape followed by the input's."""
    with enable_grad():
        run = _Run("jacobian", func, inputs, create_graph, strict)
        return run.blocks(run.outputs, run.returned, strategy)


def hessian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of a function that gives one number."""
    with enable_grad():
        run = _Run("hessian", func, inputs, create_graph, strict)
        return run.blocks(run.gradient(), inputs, outer_jacobian_strategy)


def vjp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The outputs, and `v` times the Jacobian."""
    with enable_grad():
        run = _Run("vjp", func, inputs, create_graph, strict)
        seeds = run.vectors(v, run.outputs)
        return run.with_product(pull_back(run.outputs, run.inputs, seeds, create_graph), True)


def jvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The outputs, and the Jacobian times `v`."""
    with enable_grad():
        run = _Run("jvp", func, inputs, create_graph, strict)
        product = push_forward(run.outputs, run.inputs)
        return run.with_product(product(run.vectors(v, run.inputs), create_graph), False)


def vhp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's one number, and `v` times the Hessian."""
    with enable_grad():
        run = _Run("vhp", func, inputs, create_graph, strict)
        seeds = run.vectors(v, run.inputs)
        return run.with_product(pull_back(run.gradient(), run.inputs, seeds, create_graph), True)


def hvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's one number, and the Hessian times `v`. `vhp` is faster, and mostly equal."""
    with enable_grad():
        run = _Run("hvp", func, inputs, create_graph, strict)
        product = push_forward(run.gradient(), run.inputs)
        return run.with_product(product(run.vectors(v, run.inputs), create_graph), True)
