"""Gradients, and products with a function's Jacobian."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from proa import _C, _C_ops
from proa._C import Tensor
from proa._capture.recorder import ProgramRecorder
from proa._capture.source import CaptureError
from proa._capture.structure import Structure
from proa._errors import ShapeError
from proa._placement import filled_like
from proa.autograd._recorder import paused
from proa.func._tape import ArgNums, Tape, of_chosen, tensors_of
from proa.ir import OPS

Function = Callable[..., Any]


def grad_and_value(func: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """A function that gives (gradient, value), where `func` gives one 0-d tensor.

    With `has_aux`, `func` gives (value, aux), and the result is (gradient, (value, aux)).
    """

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        tape = Tape("grad", *of_chosen("grad", func, argnums, args, kwargs), has_aux)
        value = tape.output()
        if not isinstance(value, Tensor) or value.ndim != 0:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ShapeError(f"grad: the function must give a 0-d tensor, not {found}; see jacrev")
        aux = tape.aux()
        grads = tape.pull_back([filled_like(value, 1)])
        return tape.input_structure.filled(grads), (value, aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `func` by the arguments `argnums`.

    With `has_aux`, `func` gives (value, aux), and the result is (gradient, aux).
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, rest = both(*args, **kwargs)
        return (gradient, rest[1]) if has_aux else gradient

    return differentiated


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function from its cotangents to those of `primals`, and any aux."""

    def record() -> Tape:
        return Tape("vjp", lambda inputs: func(*inputs), primals, has_aux)

    tape, recorder = record(), _C.recorder_for(None)

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        own = tape if _C.recorder_for(None) is recorder else _again(tape, record)
        seeds = _matching("vjp", "cotangents", cotangents, own.outputs, own.output_structure)
        grads = own.pull_back(seeds, retain_graph)
        if create_graph is not None and not create_graph:
            grads = list(map(_C_ops.detach, grads))
        return own.input_structure.filled(grads)

    return (tape.output(), pull_back, *[tape.aux()] * has_aux)


def _again(tape: Tape, record: Callable[[], Tape]) -> Tape:
    """A trace, such as vmap's, cannot reach into a tape from outside it, so it makes its own."""
    recorder = _C.recorder_for(None)
    ops = recorder.state.program.ops if isinstance(recorder, ProgramRecorder) else []
    start = len(ops)
    own = record()
    differs = any(op.type in OPS and OPS[op.type].kind == "random" for op in ops[start:])
    with paused():
        if not differs and not _C.recorder_for(tape.outputs):
            differs = not all(map(_same_values, tape.outputs, record().outputs))
    if differs:
        raise CaptureError.at(
            "vjp: inside vmap or compile, the function has to run a second time, but it draws"
            " random numbers or no longer gives the same result; call vjp inside too, or use jacrev"
        )
    return own


def _same_values(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, its derivative in the direction `tangents`, and any aux."""
    if not isinstance(primals, tuple):
        raise TypeError(f"jvp: primals must be a tuple of arguments, not {type(primals).__name__}")
    tape = Tape("jvp", lambda inputs: func(*inputs), primals, has_aux)
    if strict and not all(output.requires_grad for output in tape.outputs):
        raise RuntimeError("jvp: strict is set, and an output does not depend on the inputs")
    seeds = _matching("jvp", "tangents", tangents, tape.inputs, tape.input_structure)
    pushed = tape.output_structure.filled(tape.push_forward(seeds))
    return (tape.output(), pushed, *[tape.aux()] * has_aux)


def _matching(
    caller: str, role: str, nest: Any, models: Sequence[Tensor], structure: Structure
) -> list[Tensor]:
    tensors, found = tensors_of(caller, f"the {role}", nest)
    if found.tree != structure.tree:
        # Dicts may list the same keys in another order.
        try:
            tensors = list(structure.tree.flatten_up_to(nest))  # type: ignore[arg-type]
        except ValueError:
            raise ValueError(
                f"{caller}: the {role} are {found.tree}, not {structure.tree}"
            ) from None
    for tensor, model in zip(tensors, models, strict=True):
        if not isinstance(tensor, Tensor) or tensor.shape != model.shape:
            raise ShapeError(
                f"{caller}: each of the {role} must have its tensor's shape, {tuple(model.shape)}"
            )
    return tensors
