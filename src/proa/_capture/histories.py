"""Refuses the gradients that would lose a term where control flow hides a tensor's history."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from proa._capture.journal import GradRequest
from proa._capture.source import CaptureError
from proa.ir import Block, Value
from proa.transforms._tape import carriers


class Junction(NamedTuple):
    """The results of a `cond` or a `while`, and what they are at the end of each path into it."""

    results: Sequence[Value]
    paths: Sequence[Sequence[Value]]


def reached(values: Iterable[Value], barrier: Collection[Value] = ()) -> set[Value]:
    """All that a gradient of `values` may reach, without going past the `barrier`."""
    found: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in found and value.requires_grad:
            found.add(value)
            if value.producer and value not in barrier:
                pending += carriers(value.producer)
    return found


def check_targets(
    junctions: Mapping[Value, Junction], starts: Mapping[Value, Value], request: GradRequest
) -> None:
    """Refuses what is plain as soon as it is asked. `starts` has those of the carried values."""
    met = reached(request.values) & starts.keys() if starts else set()
    for target in request.targets or ():
        if target not in starts and target in reached(starts[value] for value in met):
            raise _earlier_iterations_error(request)
        if _is_bypassed(junctions, request.values, target):
            raise CaptureError.at(
                "this gradient is by a result of a branch or loop, and also depends on that tensor"
                " from before the branch or loop ended; take it inside, or by an earlier tensor",
                request.where,
            )


def _is_bypassed(junctions: Mapping[Value, Junction], values: list[Value], target: Value) -> bool:
    """A gradient by a junction's result sees only the uses of that result."""
    if target not in junctions:
        return False
    results, paths = junctions[target]
    direct = reached(values, set(results))
    for path in paths:
        ends = dict(zip(results, path, strict=True))
        own = ends.pop(target)
        others = [end for result, end in ends.items() if result in direct]
        if own in direct or own in reached(others) or _is_bypassed(junctions, others, own):
            return True
    return False


def through_loop(request: GradRequest, starts: Sequence[Value], body: Block) -> GradRequest:
    """A gradient inside a loop stops at the carried values, so it must have nothing to find there.

    Gives the request as a loop around this one has to check it.
    """
    sources = dict(zip(body.inputs, zip(starts, body.outputs[1:], strict=True), strict=True))
    inner = {output for op in body.ops for output in op.outputs}
    direct = reached(request.values)
    met = direct & sources.keys()

    def earlier(carried: set[Value]) -> set[Value]:
        found = reached([value for x in carried for value in sources[x]])
        more = found & sources.keys() - carried
        return earlier(carried | more) if more else found

    def loses_a_term(target: Value) -> bool:
        if target not in sources:
            return target not in inner and target in earlier(met)
        others = reached([value for x in met - {target} for value in sources[x]])
        return not (others | (direct - inner - met)).isdisjoint(sources[target])

    if met if request.targets is None else any(map(loses_a_term, request.targets)):
        raise _earlier_iterations_error(request)
    return request._replace(values=[*request.values, *earlier(met)])


def _earlier_iterations_error(request: GradRequest) -> CaptureError:
    return CaptureError.at(
        "this gradient would have to pass through earlier iterations of the loop; detach what the"
        " loop carries, or take the gradient after the loop",
        request.where,
    )
