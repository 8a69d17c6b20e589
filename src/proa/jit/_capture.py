"""One capture of a function: its program, and when that program may stand in for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from operator import is_
from typing import Any

import optree

from proa import _C, _debug
from proa._C import Tensor
from proa._capture.boundary import Backends
from proa._capture.ending import Ending
from proa._capture.recorder import ProgramRecorder
from proa._capture.replay import Replay
from proa._capture.source import CaptureError
from proa._capture.structure import Structure, is_immutable, take_apart
from proa.autograd._recorder import paused, recording
from proa.ir import Program, SourceLine
from proa.jit._guards import Guard, Guards
from proa.jit._watcher import Watcher


class Capture:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        tensors: Sequence[Tensor],
        structure: Structure,
        backends: Backends,
    ) -> None:
        """Runs `function` once, on symbolic tensors. `structure` is that of (args, kwargs)."""
        recorder, watcher = ProgramRecorder(Program()), Watcher()
        recorder.state.unwatched = watcher.paused

        def guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
            watcher.reachable.add(hook, "a hook", None)
            return hook

        recorder.state.guarded = guarded
        try:
            with _debug.timed(f"captured {name}"):
                result = _trace(function, tensors, structure, recorder, watcher)
                returned, self._structure = take_apart(result)
                _check_result(function, self._structure)
                ending = Ending(recorder.state, returned)
        finally:
            recorder.state.is_closed = True
        self.program = ending.program
        _debug.show(_debug.Level.PROGRAMS, f"program of {name}", lambda: self.program)
        reachable, slots = watcher.reachable, recorder.state.slots
        for tensor in reachable.tensors:  # the code may have read only its shape
            if tensor._symbol is None:
                slots.of_captured(tensor)
        self._replay = Replay(recorder.state, ending, self.program, backends, f"compiled {name}")
        self._returns_one_tensor = isinstance(result, Tensor)
        self._switches = watcher.switches
        self._captured = list(slots.captured.items())
        settings = [
            Guard(read, (), value, "an optimizer's setting or state", where, "copy")
            for read, value, where in recorder.settings
        ]
        held = [item for guard in settings for item in optree.tree_leaves(guard.expected)]
        self._guards = Guards([*reachable.guards, *settings], [*reachable.pinned, *held])
        self._signature = _C.signature(self.prepare(tensors), self._replay.written)

    def accept(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        """What `run` takes, if the program does for these arguments what the function would."""
        now = self._guards.check()
        if not isinstance(now, dict):
            return None
        given: Iterable[tuple[int, Tensor]] = enumerate(tensors)
        if now:
            given = [*given, *[(slot, now[old]) for old, slot in self._captured if old in now]]
        slots = self._replay.gather(given)
        return slots if _C.signature(slots, self._replay.written) == self._signature else None

    def objection(self) -> str:
        if isinstance(guard := self._guards.check(), Guard):
            return f"`{guard.label}` changed" + (f" (read at {guard.where})" if guard.where else "")
        return "a tensor's shape, dtype, strides, requires_grad, grad or aliasing changed"

    def prepare(self, tensors: Sequence[Tensor]) -> list[Any]:
        return self._replay.gather(enumerate(tensors))

    def run(self, slots: list[Any]) -> Any:
        results = self._replay.run(slots)
        for namespace, name, value in self._switches:
            namespace[name] = value
        return results[0] if self._returns_one_tensor else self._structure.filled(results)


def _trace(
    function: Callable[..., Any],
    tensors: Sequence[Tensor],
    structure: Structure,
    recorder: ProgramRecorder,
    watcher: Watcher,
) -> Any:
    state, where = recorder.state, _definition(function)
    slots = [state.slots.add(None) for _ in tensors]
    names = _argument_names(function, structure)
    with paused():
        traced = [state.external(*given) for given in zip(tensors, slots, names, strict=True)]
    stand_ins = {argument: argument.as_tensor() for argument in traced}
    given = [stand_ins[argument] for argument in traced]
    arguments = args, kwargs = structure.filled(given)
    for value in (function, *structure.leaves):
        watcher.reachable.add(value, "an argument", where)
    modes = _C.is_grad_enabled(), _C.get_default_dtype()
    with recording(recorder), watcher.watching():
        result = function(*args, **kwargs)
    state.check_not_refused()
    if modes != (_C.is_grad_enabled(), _C.get_default_dtype()):
        raise CaptureError.at("the function leaves the grad mode or default dtype changed", where)
    after, changed = take_apart(arguments)
    if changed.key() != structure.key() or not all(map(is_, after, given)):
        raise CaptureError.at("the function changes a list or dict that it was passed", where)
    return result


def _argument_names(function: Callable[..., Any], structure: Structure) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = []
    for position in structure.positions:
        is_keyword, first, *rest = structure.tree.paths()[position]
        if not is_keyword:
            first = positional[first] if first < len(positional) else f"argument_{first}"
        names.append("_".join(map(str, [first, *rest])))
    return names


def _check_result(function: Callable[..., Any], structure: Structure) -> None:
    for leaf in structure.leaves:
        if not is_immutable(leaf):
            raise CaptureError.at(
                f"the function returns a {type(leaf).__name__}; it may return tensors, numbers and"
                " text, in any nest of tuples, lists and dicts",
                _definition(function),
            )


def _definition(function: Callable[..., Any]) -> SourceLine | None:
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno, code.co_name) if code else None
