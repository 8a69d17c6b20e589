"""One capture of a function: its program, and the guards under which that stands in for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import optree

from proa import _C, _C_ops, _debug
from proa._C import Tensor
from proa._capture.boundary import Backends
from proa._capture.ending import Ending
from proa._capture.replay import Replay
from proa._capture.source import CaptureError
from proa.autograd._recorder import paused, recording
from proa.distributed._collective import activity
from proa.ir import SourceLine
from proa.jit import _journal
from proa.jit._flow import is_number
from proa.jit._guards import Guard, Read, Test
from proa.jit._hooks import calls_of
from proa.jit._results import Recipes, Run
from proa.jit._session import FAILED_CHECK, Lessons, Mode, Session
from proa.jit._tripwire import Tripwire
from proa.rules.dtypes import float64

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Attempt:
    """Runs a function once on a recorder, and leaves no trace of that outside."""

    def __init__(self, function: Function, mode: Mode, lessons: Lessons) -> None:
        self.function, self.where = function, definition_of(function)
        self.session = session = Session(mode, lessons)
        self.calls = calls_of(session)
        self._tripwire = Tripwire(session, self.calls)
        self.has_recorded = False
        session.state.unwatched = self._tripwire.paused
        if mode is not Mode.TRACE:
            session.state.guarded = self.calls.callee

    def record(self, call: Callable[[Function], Any]) -> Any:
        """`call` is given the converted function."""
        session, modes = self.session, (_C.is_grad_enabled(), _C.get_default_dtype())
        session.guards.of(self.function)
        try:
            with recording(session.recorder):
                if session.mode is Mode.TRACE:
                    result = call(self.function)
                else:
                    with self._tripwire.armed():
                        result = call(self.calls.callee(self.function))
        except Exception:
            session.state.check_not_refused()
            raise
        finally:
            left = _C.set_grad_enabled(modes[0]), _C.get_default_dtype()
            _C.set_default_dtype(modes[1])
            session.state.refusal = session.journal.take_back() or session.state.refusal
        session.state.check_not_refused()
        if left != modes:
            cause = "the function leaves the grad mode or default dtype changed"
            raise CaptureError.at(cause, self.where)
        return result

    def record_call(self, args: Args, kwargs: Kwargs) -> Any:
        session, places, guards = self.session, self.calls.places, self.session.guards
        positional = guards.expect(guards.append(Read.ARGS, (), None, args, "args"))
        named = guards.expect(guards.append(Read.KWARGS, (), None, kwargs, "kwargs"))
        guards.add_double(args, positional.require(Test.NOTHING, None))
        guards.add(Read.LENGTH, positional, None, len(args), "the number of arguments")
        named.require(Test.KEYS, tuple(kwargs))
        names = [*parameter_names(self.function, len(args)), *kwargs]
        keys = [*((args, i) for i in range(len(args))), *((kwargs, key) for key in kwargs)]
        with paused():
            given = [
                places.argument(places.read(*key, name), self._take_in, name)
                for key, name in zip(keys, names, strict=True)
            ]
        if session.mode is Mode.TRACE:
            given = list(map(places.exposed, given))
        keywords = dict(zip(kwargs, given[len(args) :], strict=True))
        return self.record(lambda function: function(*given[: len(args)], **keywords))

    def _take_in(self, tensor: Tensor, name: str) -> None:
        """An argument has a name in the program, which does not keep it alive."""
        state, guards = self.session.state, self.session.guards
        if id(tensor) not in state.slots.captured:
            slot = state.slots.captured[id(tensor)] = state.slots.add(None)
            state.external(tensor, slot, name)
            shape = guards.append(Read.AGAIN, (guards.of(tensor),), None, None, f"{name}.shape")
            shape.require(Test.SHAPE, tuple(tensor.shape))

    def close(self) -> None:
        self.session.is_open = False
        self.session.state.is_closed = True


class Route:
    """A native shortcut, and what is needed to say why a call did not take it."""

    def __init__(self, guards: list[Guard], shortcut: _C.Shortcut) -> None:
        self.shortcut = shortcut
        self._labels = [(guard.label, guard.where) for guard in guards]
        self._modes = _modes()

    def objection(self, args: Args, kwargs: Kwargs) -> str:
        if self._modes != _modes():
            return "the grad mode or the default dtype or device changed"
        if (count := self.shortcut.check(args, kwargs)) < len(self._labels):
            label, where = self._labels[count]
            return f"`{label}` changed" + (f" (read at {where})" if where else "")
        return (
            "a tensor's device, shape, dtype, strides, requires_grad, grad, hooks or aliasing"
            " changed"
        )


def _modes() -> tuple[object, ...]:
    return _C.is_grad_enabled(), _C.get_default_dtype(), _C.default_device()


def detour(attempt: Attempt, run: Callable[[Args, Kwargs], Any]) -> _C.Shortcut:
    """For the calls that would end as this abandoned attempt did, whatever their shapes."""
    guards = attempt.session.guards
    for guard in guards.all:
        if guard.test is Test.SHAPE:
            guard.require(Test.NOTHING, None)
    signature = _C.signature([], None)
    return _C.Shortcut(
        guards.native(), (), None, signature, lambda values, _: run(*values[:2]), None, (), ()
    )


class Capture:
    def __init__(
        self,
        attempt: Attempt,
        args: Args,
        kwargs: Kwargs,
        name: str,
        backends: Backends,
        instead: Callable[[Exception, Args, Kwargs], Any],
    ) -> None:
        """`instead` makes a call that turns out to be none for the program, before any effect."""
        session = attempt.session
        self._instead = instead
        with _debug.timed(f"captured {name}"):
            result = attempt.record_call(args, kwargs)
            recipes, stores = Recipes(session), session.journal.changes()
            self._result = recipes.of(result, attempt.where)
            self._stores = [(x.owner.index, x.key, recipes.of(x.after, x.where)) for x in stores]
            checks = [session.checks] if isinstance(session.checks, Tensor) else []
            ending = Ending(session.state, [*recipes.tensors, *checks])
        attempt.has_recorded = True
        self.program = ending.program
        _debug.show(_debug.Level.PROGRAMS, f"program of {name}", lambda: self.program)
        _guard_stores(session, stores)
        slots = _guard_slots(session)
        replay = Replay(session.state, ending, self.program, backends, f"compiled {name}")
        self._replay = replay
        # A failing kernel leaves no effect, so Python can make the call and run its handler.
        self._may_catch = session.may_catch
        tensors = [guard.value for guard in slots]
        direct: tuple[Any, Any, Any] = None, (), ()
        parts = result if type(result) is tuple else (result,)
        if (route := replay.direct_route()) and not (stores or checks or self._may_catch):
            is_flat = list(map(id, parts)) == list(map(id, recipes.tensors))
            if is_flat and not any(map(is_number, parts)):
                inputs, returned = route
                direct = (
                    replay.network,
                    inputs,
                    returned if parts is result else returned[0],
                )
        shortcut = _C.Shortcut(
            session.guards.native(),
            [guard.index for guard in slots],
            replay.written,
            _C.signature(tensors, replay.written),
            self.run,
            *direct,
        )
        self.route = Route(session.guards.all, shortcut)
        if attempt.calls.without_source and shortcut.check(args, kwargs) < len(session.guards.all):
            objection = self.route.objection(args, kwargs)
            cause = f"a function without source changes outside state: {objection}"
            raise CaptureError.at(cause, attempt.where)
        self.first_call: Any = [guard.value for guard in session.guards.all], tensors

    def run_first(self) -> Any:
        """Makes the call that was captured, whose values are then let go."""
        (values, tensors), self.first_call = self.first_call, None
        return self.run(values, tensors)

    def run(self, values: list[Any], tensors: list[Any]) -> Any:
        collectives = activity.count
        try:
            executed = self._replay.execute(tensors)
        except Exception as error:
            if not (
                self._may_catch or isinstance(error, CaptureError) or FAILED_CHECK in str(error)
            ):
                raise
            if activity.count != collectives:
                error.add_note("The call is not made again eagerly, since it has communicated.")
                raise
            refusal = error
        else:
            run = Run(values, self._replay.finish(tensors, *executed), {})
            for owner, key, recipe in self._stores:
                _journal.put(values[owner], key, recipe(run))
            return self._result(run)
        return self._instead(refusal, values[0], values[1])


def _guard_stores(session: Session, stores: list[_journal.Store]) -> None:
    """A container that is stored to must not turn out to be another that was only read."""
    guards = session.guards
    replaceable = [guard for guard in guards.all if guard.test is Test.TYPE]
    for owner in dict.fromkeys(store.owner for store in stores):
        others = [x for x in replaceable if x.expected is type(owner.value) and x is not owner]
        if others:
            guard = guards.append(Read.CALL, (owner, *others), _is_alone, True, owner.label)
            guard.require(Test.IS, True)


def _is_alone(value: object, *others: object) -> bool:
    return id(value) not in map(id, others)


def _guard_slots(session: Session) -> list[Guard]:
    """For each slot of the recording, the guard that finds its tensor."""
    guards, slots = session.guards, session.state.slots
    for read, value, where in session.recorder.settings:
        guard = guards.append(Read.CALL, (), read, value, "an optimizer's setting or state")
        guard.require(Test.EQUAL, value).where = where
        for part in optree.tree_leaves(value):
            guards.pin(part)
    found: dict[int, Guard] = {slot: guard for guard, (slot, _) in session.numbers.inputs.items()}
    for guard in found.values():
        guard.value = _C_ops.full((), guard.owners[0].value, guard.key)
    for guard in guards.all:  # the code may have read only a tensor's shape
        if isinstance(guard.value, Tensor) and guard.read is not Read.NUMBER:
            found[slots.of_captured(guard.value)] = guards.of(guard.value)
    for slot, tensor in enumerate(slots.tensors):
        if slot in slots.grads:
            owner = found[slots.grads[slot]]
            grad = owner.value.grad if owner.value is not None else None
            found[slot] = guards.append(Read.GRAD, (owner,), None, grad, f"{owner.label}.grad")
        elif slot in slots.numbers:
            read = slots.numbers[slot]
            number = guards.append(Read.CALL, (), read, read(), "an optimizer's setting")
            fed = _C_ops.full((), number.value, float64)
            found[slot] = guards.append(Read.NUMBER, (number,), float64, fed, number.label)
        elif slot in slots.totals and (find := slots.finder(slot)):
            found[slot] = guards.append(Read.CALL, (), find, find(), "a gradient")
        elif slot not in found:
            found[slot] = guards.of(tensor)
    return [found[slot] for slot in range(len(slots.tensors))]


def parameter_names(function: Function, count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"argument_{i}" for i in range(count)]


def definition_of(function: Function) -> SourceLine | None:
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno, code.co_name) if code else None
