"""Runs the branches and loops of converted code: as Python, or as ops where a tensor decides.

A `return`, `break` or `continue` sets the flow's `jump`. Where a tensor decided whether one
happened, `jump` is a tensor too, and the statements after it are a branch in their turn.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CellType, GeneratorType
from typing import Any

from proa._C import Tensor
from proa._capture import control
from proa._capture.control import UNDEFINED, cond, while_loop
from proa._capture.source import CaptureError
from proa.jit._scope import BREAK, CONTINUE, ONWARD, RETURN, Scope, Variables
from proa.jit._session import Session, blame

Block = Callable[..., Any]

_MOST_OPEN_ROUNDS = 256


@dataclasses.dataclass
class OpenRange:
    """A `range` whose ends are known only when the program runs. Only `for` can go through it."""

    start: Any
    stop: Any
    step: int
    rows: Tensor | None = None  # whose rows it gives, in place of their positions

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))  # which is refused


def is_number(value: object) -> bool:
    """Whether a tensor stands for what would be a Python number in eager mode."""
    return isinstance(value, Tensor) and control.is_number(value)


def choose(session: Session, test: bool | Tensor, then: Block, otherwise: Block) -> Any:
    if not isinstance(test, Tensor):
        return then() if test else otherwise()
    flow = Flow(session)
    scope = Scope(flow, ((),) * 5, then, otherwise)
    flow.fork(test, lambda: flow.leave(then()), lambda: flow.leave(otherwise()), scope)
    return flow.result


class Flow:
    """Where one run of a function is going."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.jump: Any = ONWARD
        self.ways = {ONWARD}  # what `jump` may be
        self.result: Any = UNDEFINED
        self.going: Any = False  # whether the loop that is being traced makes another round

    def go(self, ways: set[int], jump: Any = None) -> None:
        self.ways, self.jump = ways, jump if len(ways) > 1 else min(ways)

    def leave(self, result: Any) -> None:
        self.result = result
        self.go({RETURN})

    def stop(self) -> None:
        self.go({BREAK})

    def skip(self) -> None:
        self.go({CONTINUE})

    def recover(self) -> None:
        """An exception was caught, and ends any jump that was under way."""
        self.session.state.check_not_refused()
        self.go({ONWARD})

    def branch(self, test: bool | Tensor, then: Block, otherwise: Block, names: Variables) -> None:
        if isinstance(test, Tensor):
            self.fork(test, then, otherwise, Scope(self, names, then, otherwise))
        elif test:
            then()
        else:
            otherwise()

    def proceed(self, rest: Block, names: Variables) -> None:
        if self.ways == {ONWARD}:
            rest()
        elif ONWARD in self.ways:
            self._unless_jumped(rest, Scope(self, names, rest))

    def _unless_jumped(self, rest: Block, scope: Scope, jumped: Block = lambda: None) -> None:
        def onward() -> None:
            self.go({ONWARD})
            rest()

        def aside() -> None:
            self.go(self.ways - {ONWARD}, self.jump)
            jumped()

        if len(self.ways) > 1 and ONWARD in self.ways:
            self.fork(self.jump == ONWARD, onward, aside, scope)
        else:
            (rest if ONWARD in self.ways else jumped)()

    def fork(self, test: Tensor, then: Block, otherwise: Block, scope: Scope) -> None:
        before, ways = scope.snapshot(), set()

        def side(block: Block) -> Any:
            scope.restore(before)
            block()
            ways.update(self.ways)
            return scope.packed()

        with self._traced():
            merged = cond(test, lambda: side(then), lambda: side(otherwise))
        scope.unpack(merged, ways)

    @contextmanager
    def _traced(self) -> Iterator[None]:
        """An exception from code that may not run at all ends the capture, even if it is caught."""
        session = self.session
        try:
            yield
        except Exception as error:
            if not isinstance(error, CaptureError):
                cause = f"where a tensor decides what runs, the code raises {error!r}"
                session.state.refusal = session.state.refusal or blame(cause, error)
                raise session.state.refusal from error
            session.state.refusal = session.state.refusal or error
            raise

    def _absorb(self, way: int) -> None:
        """A jump has arrived."""
        if way in self.ways:
            ways = self.ways - {way} | {ONWARD}
            self.go(ways, len(ways) > 1 and self.jump * (self.jump != way))

    def for_each(
        self,
        items: Iterable[Any],
        body: Block,
        ending: Block | None,
        inside: Variables,
        after: Variables,
    ) -> None:
        if isinstance(items, OpenRange):
            self._count(items, body, inside)
            return self._end_loop(ending, after)
        for done, item in enumerate(items, 1):
            if self.ways == {ONWARD}:
                body(item)
            else:
                self._unless_jumped(lambda x=item: body(x), Scope(self, inside, body))
            self._absorb(CONTINUE)
            if ONWARD not in self.ways:
                break
            if len(self.ways) > 1 and self._count_the_rest(items, done, body, inside):
                break
        self._end_loop(ending, after)

    def _count_the_rest(self, items: Any, done: int, body: Block, inside: Variables) -> bool:
        """Once a tensor may end it, a range becomes a loop op, unless its body needs an int."""
        session = self.session
        if not hasattr(items, "__len__") and done == _MOST_OPEN_ROUNDS:
            session.refuse(
                "a tensor ends this loop over an iterator; loop over a range, or use `while`"
            )
        if isinstance(items, GeneratorType):
            session.refuse("a tensor decides how far this generator runs; make a list of it first")
        if not isinstance(items, range) or body.__code__ in session.lessons.unrolled:
            return False
        if not (rest := items[done:]):
            return True
        with self._or_unrolled(body, len(rest) <= _MOST_OPEN_ROUNDS):
            self._count(OpenRange(rest.start, rest.stop, rest.step), body, inside)
        return True

    @contextmanager
    def _or_unrolled(self, body: Block, may_unroll: bool) -> Iterator[None]:
        """If Python's loop cannot become an op, the next attempt makes a branch of each round."""
        session = self.session
        try:
            yield
        except CaptureError:
            if may_unroll and not session.has_learnt:
                session.lessons.unrolled.add(body.__code__)
                session.has_learnt = True
            raise

    def _count(self, bounds: OpenRange, body: Block, inside: Variables) -> None:
        scope, counter = Scope(self, inside, body), CellType(bounds.start)
        scope.carry(counter)
        is_before = operator.lt if bounds.step > 0 else operator.gt

        def step() -> None:
            position = counter.cell_contents
            counter.cell_contents = position + bounds.step
            body(position if bounds.rows is None else bounds.rows[position])

        def test() -> Any:
            return control.as_condition(is_before(counter.cell_contents, bounds.stop))

        self._loop(test, step, scope)

    def repeat(
        self, test: Block, body: Block, ending: Block | None, inside: Variables, after: Variables
    ) -> None:
        unrolls = body.__code__ in self.session.lessons.unrolled
        open_rounds = 0
        while ONWARD in self.ways:
            is_open = len(self.ways) > 1
            if is_open and (not unrolls or open_rounds == _MOST_OPEN_ROUNDS):
                with self._or_unrolled(body, not unrolls):
                    self._loop(test, body, Scope(self, inside, test, body))
                break
            going = test()
            if isinstance(going, Tensor):
                scope = Scope(self, inside, test, body)
                if not is_open and scope.holds_none():
                    return self._after_one_round(going, test, body, ending, inside, after)
                self._loop(test, body, scope, None if is_open else going)
                break
            if not going:
                break
            open_rounds += is_open
            self.proceed(body, inside)
            self._absorb(CONTINUE)
        self._end_loop(ending, after)

    def _after_one_round(
        self,
        going: Tensor,
        test: Block,
        body: Block,
        ending: Block | None,
        inside: Variables,
        after: Variables,
    ) -> None:
        """A variable that starts as None can be carried once the first round has set it."""

        def rounds() -> None:
            body()
            self._absorb(CONTINUE)
            if ONWARD in self.ways:
                self._loop(test, body, Scope(self, inside, test, body))
            self._end_loop(ending, after)

        scope = Scope(self, after, test, body)
        self.fork(going, rounds, lambda: self._end_loop(ending, after), scope)

    def _loop(self, test: Block, body: Block, scope: Scope, going: Tensor | None = None) -> None:
        ways = set(self.ways)
        answers: list[Any] = [] if going is None else [going]

        def ask() -> None:
            answers.append(test())
            self.going = answers[-1]

        def decide() -> None:
            self.going = False
            self._unless_jumped(ask, scope)

        def one_round(*state: Any) -> Any:
            scope.unpack(state, {ONWARD})
            body()
            self._absorb(CONTINUE)
            decide()
            ways.update(self.ways)
            return scope.packed()

        self.going = going
        if going is None:
            decide()
        with self._traced():
            state = while_loop(lambda going, *_: going, one_round, scope.packed())
        is_endless = all(answer is True for answer in answers)
        scope.unpack(state, (ways - {ONWARD} if is_endless else ways) or ways)
        self.going = False

    def _end_loop(self, ending: Block | None, after: Variables) -> None:
        if ending is None:
            self._absorb(BREAK)
        else:
            self._unless_jumped(ending, Scope(self, after, ending), lambda: self._absorb(BREAK))
