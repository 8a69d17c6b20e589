"""One run of a function on the autograd tape, and the products with its Jacobian."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from proa import _C, _C_ops, autograd
from proa._C import Tensor
from proa._capture.structure import Structure, take_apart
from proa._errors import DTypeError
from proa._placement import filled_like
from proa.autograd._function import transposing
from proa.autograd._jacobian import pull_back

ArgNums = int | tuple[int, ...]


class _Running(threading.local):
    """The tapes whose functions are running, outermost first."""

    def __init__(self) -> None:
        self.tapes: list[Tape] = []


_running = _Running()


def tensors_of(caller: str, role: str, nest: Any) -> tuple[list[Tensor], Structure]:
    """Takes apart a nest that may hold nothing but floating-point tensors."""
    tensors, structure = take_apart(nest)
    if not tensors or len(tensors) < len(structure.leaves):
        found = next((type(x).__name__ for x in structure.leaves if x is not None), "nothing")
        raise TypeError(f"{caller}: {role} must be Tensors, alone or in a nest, but got {found}")
    for tensor in tensors:
        if not tensor.dtype.is_floating_point:
            raise DTypeError(f"{caller}: {role} must be floating point, but one is {tensor.dtype}")
    return tensors, structure


def of_chosen(
    caller: str, function: Callable[..., Any], argnums: ArgNums, args: Any, kwargs: Any
) -> tuple[Callable[[Any], Any], Any]:
    """`function` as one of the arguments that `argnums` chooses, and those arguments."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not isinstance(numbers, tuple) or not all(isinstance(n, int) for n in numbers):
        raise TypeError(f"{caller}: argnums must be an int or a tuple of ints, but is {argnums!r}")
    if not numbers or not all(-len(args) <= number < len(args) for number in numbers):
        raise ValueError(f"{caller}: argnums is {argnums}, but there are {len(args)} arguments")
    if len({number % len(args) for number in numbers}) < len(numbers):
        raise ValueError(f"{caller}: argnums {argnums} names an argument twice")

    def restricted(chosen: Any) -> Any:
        arguments = list(args)
        for number, value in zip(
            numbers, [chosen] if numbers is not argnums else chosen, strict=True
        ):
            arguments[number] = value
        return function(*arguments, **kwargs)

    return restricted, tuple(args[n] for n in numbers) if numbers is argnums else args[numbers[0]]


class Tape:
    """The function sees inputs of its own, so a derivative by one counts only that use of it.

    Results keep a history only where it leads to something outside: an enclosing transform, or a
    tensor that requires grad.
    """

    def __init__(
        self, caller: str, function: Callable[[Any], Any], primals: Any, has_aux: bool
    ) -> None:
        self._tracks = _C.is_grad_enabled()
        self._recorder = _C.recorder_for(None)
        self._leaves: list[Tensor] = []  # made by this tape, or by one inside its function
        given, self.input_structure = tensors_of(caller, "the inputs", primals)
        with autograd.enable_grad():
            self.inputs = [self._own(tensor) for tensor in given]
            # Copies, so that a write in place does not move what is differentiated by.
            copies = self.input_structure.filled([_C_ops.clone(x) for x in self.inputs])
            _running.tapes.append(self)
            try:
                result = function(copies)
            finally:
                _running.tapes.pop()
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{caller}: with has_aux, the function must return (output, aux)")
        output = result[0] if has_aux else result
        self._aux: Any = result[1] if has_aux else None
        self.outputs, self.output_structure = tensors_of(caller, "the outputs", output)

    def output(self) -> Any:
        return self.output_structure.filled(self._released(self.outputs))

    def aux(self) -> Any:
        tensors, structure = take_apart(self._aux)
        return structure.filled(self._released(tensors))

    def pull_back(self, cotangents: Sequence[Tensor], retain: bool = True) -> list[Tensor]:
        """The vector-Jacobian product, for each input."""
        tracked = self._leads_outside([*self.outputs, *cotangents])
        grads = _gradients(self.outputs, self.inputs, cotangents, tracked, retain)
        return self._released(grads)

    def push_forward(self, tangents: Sequence[Tensor]) -> list[Tensor]:
        """The Jacobian-vector product, for each output: `pull_back` is linear, so its transpose."""
        with autograd.enable_grad(), transposing():
            cotangents = [self._own(filled_like(output, 0)) for output in self.outputs]
            grads = _gradients(self.outputs, self.inputs, cotangents, True, True)
        tracked = self._leads_outside([*grads, *tangents])
        return self._released(_gradients(grads, cotangents, tangents, tracked, True))

    def _own(self, tensor: Tensor) -> Tensor:
        if self._tracks and tensor.requires_grad:
            return _C_ops.reshape(tensor, tensor.shape)
        leaf = _C_ops.detach(tensor)
        leaf.requires_grad = True
        for tape in (self, *_running.tapes):
            if tape._recorder is self._recorder:
                tape._leaves.append(leaf)
        return leaf

    def _leads_outside(self, tensors: Sequence[Tensor]) -> bool:
        recorder = _C.recorder_for(tensors)
        return self._tracks and (recorder or _C).has_history_beyond(tensors, self._leaves)

    def _released(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        keep = self._leads_outside(tensors)
        return [x if keep or not x.requires_grad else _C_ops.detach(x) for x in tensors]


def _gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    create_graph: bool,
    retain: bool,
) -> list[Tensor]:
    grads = pull_back(outputs, inputs, seeds, create_graph, retain)
    return [
        filled_like(x, 0) if grad is None else grad for x, grad in zip(inputs, grads, strict=True)
    ]
