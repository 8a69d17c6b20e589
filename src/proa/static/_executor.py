"""Running a program that was built by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from proa._C import Tensor
from proa._capture.boundary import Backends
from proa._capture.ending import Ending
from proa._capture.replay import Replay
from proa._capture.structure import same
from proa._exchange import to_numpy
from proa.autograd._backward import as_list
from proa.autograd._recorder import paused
from proa.runtime._feeds import as_tensor
from proa.runtime._network import resolve_backends, wrong_names
from proa.static._program import Program

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_COMPILED = 16


class Executor:
    """Runs programs. Each op goes to the first of `backends` that takes it."""

    def __init__(self, backends: Backends = ("jit", "cpu")) -> None:
        self._backends = tuple(resolve_backends(backends))

    def run(
        self,
        program: Program,
        feed: Mapping[str, object] | None = None,
        fetch_list: Sequence[Tensor] = (),
    ) -> list[NDArray[Any]]:
        """The values of `fetch_list`, given an array or tensor for each input that they need.

        Writes to real tensors, such as an optimizer's step, take place on every run.
        """
        feed = {} if feed is None else feed
        fetches = as_list(fetch_list)
        _check_arguments(program, feed, fetches)
        _check_settings(program)
        slots = program._recorder.state.input_slots
        with paused():
            replay = self._compiled(program, frozenset(feed), fetches)
            fed = [
                (slots[value], as_tensor(f"input {name!r}", feed[name], value.dtype))
                for name, value in program._feeds.items()
                if name in feed
            ]
            return [to_numpy(result) for result in replay.run(replay.gather(fed))]

    def _compiled(self, program: Program, fed: frozenset[str], fetches: list[Tensor]) -> Replay:
        state, cache = program._recorder.state, program._compiled
        with state.operation("run"):
            fetched = tuple(state.traced(tensor).alias.read() for tensor in fetches)
        key = (self._backends, fed, fetched, len(state.program.ops))
        if (replay := cache.pop(key, None)) is None:
            ending = Ending(state, fetches, values_only=True)
            pruned = ending.program
            used = {*pruned.results, *(value for op in pruned.ops for value in op.inputs)}
            unfed = {value for name, value in program._feeds.items() if name not in fed}
            if missing := [str(value.name) for value in pruned.inputs if value in unfed & used]:
                raise ValueError(f"run: input {missing[0]!r} is not fed, but the run needs it")
            pruned.inputs = [value for value in pruned.inputs if value not in unfed]
            for rewrite in program._rewrites:
                pruned = rewrite(pruned)
            replay = Replay(state, ending, pruned, self._backends, "a static program")
        cache[key] = replay
        if len(cache) > _MOST_COMPILED:
            del cache[next(iter(cache))]
        return replay


def _check_settings(program: Program) -> None:
    for read, value, where in program._recorder.settings:
        if not same(read(), value):
            raise RuntimeError(
                f"run: an optimizer's parameters, state or switches, or a tensor's hooks, were"
                f" replaced since they were recorded at {where}; set them first, or build the"
                " program again"
            )


def _check_arguments(program: Program, feed: Mapping[str, object], fetches: list[Tensor]) -> None:
    if not isinstance(program, Program):
        raise TypeError(f"run: expected a static.Program, not {type(program).__name__}")
    if not isinstance(feed, Mapping):
        raise TypeError(f"run: feed must map names to data, but is a {type(feed).__name__}")
    if feed.keys() - program._feeds.keys():
        raise ValueError(f"run: {wrong_names(feed, list(program._feeds))}")
    for position, tensor in enumerate(fetches):
        if not isinstance(tensor, Tensor):
            found = "None, as an unused input's gradient is" if tensor is None else repr(tensor)
            raise TypeError(f"run: fetch {position} must be a Tensor, but is {found}")
        if tensor._symbol is not None and tensor._symbol.recorder is not program._recorder:
            raise ValueError(f"run: fetch {position} belongs to another program")
