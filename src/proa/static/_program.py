"""Building a program by hand."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from proa import _C, autograd, ir, transforms
from proa._C import Tensor
from proa._capture.declared import declared_input
from proa._capture.recorder import ProgramRecorder
from proa._capture.replay import Replay
from proa._placement import filled_like
from proa.autograd._backward import as_list
from proa.autograd._recorder import recording
from proa.rules.dtypes import DType

_Rewrite = Callable[[ir.Program], ir.Program]


class Program(ir.Program):
    """Ops in order, on named inputs. `print` shows them, and `ops` lists them.

    A real tensor that the ops use, such as a parameter, is read anew by each run.
    """

    def __init__(self) -> None:
        super().__init__()
        self._recorder = ProgramRecorder(self)
        self._recorder.state.is_unguarded = self._recorder.state.may_communicate = True
        self._feeds: dict[str, ir.Value] = {}
        self._rewrites: tuple[_Rewrite, ...] = ()
        self._compiled: dict[Hashable, Replay] = {}

    def runnable(self) -> ir.Program:
        """The program, with every value that no op uses as an output."""
        if self._rewrites:
            return self
        state = self._recorder.state
        write_backs = {x.value: x.root.read() for x in state.real_tensors() if x.written}
        used = {*write_backs.values(), *(value for op in self.ops for value in op.inputs)}
        ends = [value for op in self.ops for value in op.outputs if value not in used]
        return ir.Program(
            self.inputs, self.ops, ends, self.constants, write_backs, state.defaults()
        )


def program_guard(program: Program) -> AbstractContextManager[None]:
    """Inside, every op is appended to `program` instead of being run."""
    if not isinstance(program, Program):
        raise TypeError(f"program_guard: expected a static.Program, not {type(program).__name__}")
    if program._rewrites:
        raise ValueError("program_guard: a decomposed or simplified program cannot be added to")
    return recording(program._recorder)


def data(name: str, shape: Sequence[int | str | None], dtype: DType | None = None) -> Tensor:
    """An input of the current program. A floating-point one is a leaf that requires grad.

    A size of None or -1 is set by each run's feed. So is a named size such as "batch", which must
    then be equal wherever it appears. The input is on the default device.
    """
    recorder = _C.recorder_for(None)
    program = recorder.state.program if isinstance(recorder, ProgramRecorder) else None
    if not isinstance(program, Program):
        raise RuntimeError("data: call it inside `with static.program_guard(program):`")
    if not isinstance(name, str) or not name:
        raise TypeError(f"data: the name must be a non-empty str, but is {name!r}")
    if name in program._feeds:
        raise ValueError(f"data: the program already has an input named {name!r}")
    dtype = _C.get_default_dtype() if dtype is None else dtype
    state = program._recorder.state
    state.note_device(_C.default_device())
    program._feeds[name], tensor = declared_input(state, "data", name, shape, dtype, None)
    return tensor


def gradients(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Iterable[Tensor | None] | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs`, weighted by `grad_outputs`, for each of `inputs`.

    The results can be differentiated in turn. An input that no output depends on gives None.
    """
    roots, targets = as_list(outputs), as_list(inputs)
    seeds = [None] * len(roots) if grad_outputs is None else as_list(grad_outputs)
    if len(seeds) != len(roots):
        raise ValueError(f"gradients: there are {len(roots)} outputs but {len(seeds)} gradients")
    if not all(isinstance(tensor, Tensor) for tensor in roots + targets):
        raise TypeError("gradients: the outputs and inputs must be Tensors")
    recorder = _C.recorder_for(roots + targets)
    if recorder is None:
        raise ValueError("gradients: these tensors belong to no program; use autograd.grad")
    with recording(recorder):
        pairs = [
            (root, filled_like(root, 1) if seed is None else seed)
            for root, seed in zip(roots, seeds, strict=True)
            if root.requires_grad
        ]
        if not pairs:
            return [None] * len(targets)
        roots, seeds = map(list, zip(*pairs, strict=True))
        return list(autograd.grad(roots, targets, seeds, create_graph=True, allow_unused=True))


def decompose(program: ir.Program) -> ir.Program:
    """A copy in which gradients are written out and every op is in `PRIMITIVES`.

    It runs with the feeds and fetches of `program`.
    """
    return _rewritten(program, "decompose", transforms.decompose)


def simplify(program: ir.Program) -> ir.Program:
    """A copy with gradients written out, constants folded, equal ops merged and dead ops dropped.

    It runs with the feeds and fetches of `program`.
    """
    return _rewritten(program, "simplify", _expand_and_simplify)


def _expand_and_simplify(program: ir.Program) -> ir.Program:
    return transforms.simplify(transforms.expand_gradients(program))


def _rewritten(program: ir.Program, caller: str, rewrite: _Rewrite) -> ir.Program:
    if not isinstance(program, ir.Program):
        raise TypeError(f"{caller}: expected a Program, not {type(program).__name__}")
    if not isinstance(program, Program):
        return rewrite(program)
    copy = Program()
    vars(copy).update(vars(program), **vars(rewrite(program.runnable())))
    copy.defaults = program.runnable().defaults
    copy._rewrites, copy._compiled = (*program._rewrites, rewrite), {}
    return copy
