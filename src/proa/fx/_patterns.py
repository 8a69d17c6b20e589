"""Finds one function's graph inside another, and puts a third in its place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from proa._C import Tensor
from proa.fx._graph import Graph, fetch
from proa.fx._graph_module import GraphModule, copy_attribute
from proa.fx._node import Node, leaves, map_aggregate
from proa.fx._tracer import symbolic_trace

Bindings = dict[Node, Any]


class Match(NamedTuple):
    anchor: Node  # the pattern's first result
    nodes_map: Bindings  # from the pattern's nodes to what they stood for


def replace_pattern(
    gm: GraphModule, pattern: Callable[..., Any], replacement: Callable[..., Any]
) -> list[Match]:
    """Replaces each occurrence of `pattern` that overlaps no earlier one, and recompiles.

    An occurrence is left alone if one of its inner values is also used outside it.
    """
    old, new = (
        f if isinstance(f, GraphModule) else symbolic_trace(f) for f in (pattern, replacement)
    )
    parameters, new_parameters = (m.graph.find_nodes(op="placeholder") for m in (old, new))
    results, new_results = (leaves(m.graph.output_node().args) for m in (old, new))
    if (len(parameters), len(results)) != (len(new_parameters), len(new_results)):
        raise ValueError("replace_pattern: the two functions must take and return as many values")
    if unused := [node for node in old.graph.nodes if not node.users and node.op != "output"]:
        raise ValueError(f"replace_pattern: the pattern does not use {unused}")
    if not all(isinstance(node, Node) and node.op != "placeholder" for node in results):
        raise ValueError("replace_pattern: the pattern must compute all that it returns")

    matches: list[Match] = []
    made: set[Node] = set()
    for anchor in list(gm.graph.nodes):
        found = _Matcher(old, gm, made).find(results, anchor) if not anchor._erased else None
        if found is not None:
            bound: Bindings = dict(zip(new_parameters, map(found.get, parameters), strict=True))
            inner = _inner(gm.graph, found)
            with gm.graph.inserting_before(inner[-1]):
                outputs = leaves(gm.graph.graph_copy(new.graph, bound))
            copies = [node for key, node in bound.items() if key.op != "placeholder"]
            made.update(copies)
            _bring_attributes(new, gm, copies)
            for result, output in zip(results, outputs, strict=True):
                found[result].replace_all_uses_with(output, lambda user: user not in inner)  # noqa: B023
            for node in reversed(inner):
                if not node.users:  # an attribute may have other readers
                    gm.graph.erase_node(node)
            matches.append(Match(results[0], found))
    gm.recompile()
    return matches


def _inner(graph: Graph, found: Bindings) -> list[Node]:
    """The matched nodes that do the pattern's work, in the graph's order."""
    inner = {value for key, value in found.items() if key.op != "placeholder"}
    return [node for node in graph.nodes if node in inner]


def _bring_attributes(source: GraphModule, target: GraphModule, copies: Sequence[Node]) -> None:
    for node in copies:
        if node.op in ("get_attr", "call_module"):
            value, stem = fetch(source, node.target), str(node.target).replace(".", "_")
            names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
            name = next(name for name in names if getattr(target, name, value) is value)
            copy_attribute(source, target, str(node.target), name)
            node.target = name


class _Matcher:
    def __init__(
        self, pattern: GraphModule, subject: GraphModule, barred: Collection[Node]
    ) -> None:
        self._pattern, self._subject, self._barred = pattern, subject, barred

    def find(self, results: Sequence[Node], anchor: Node) -> Bindings | None:
        found: Bindings = {}
        if not self._unify(results[0], anchor, found):
            return None
        whole = self._complete(results[1:], found)
        return next((each for each in whole if self._is_replaceable(results, each)), None)

    def _complete(self, results: Sequence[Node], found: Bindings) -> Iterator[Bindings]:
        if not results:
            yield found
            return
        for candidate in self._subject.graph.nodes:
            if self._unify(results[0], candidate, more := dict(found)):
                yield from self._complete(results[1:], more)

    def _unify(self, wanted: Any, given: Any, found: Bindings) -> bool:
        if isinstance(wanted, Node):
            return self._unify_node(wanted, given, found)
        if isinstance(wanted, slice) and isinstance(given, slice):
            wanted, given = ((s.start, s.stop, s.step) for s in (wanted, given))
        if isinstance(wanted, dict) and isinstance(given, dict) and wanted.keys() == given.keys():
            wanted, given = list(wanted.values()), [given[key] for key in wanted]
        if isinstance(wanted, tuple | list) and type(given) is type(wanted):
            pairs = zip(wanted, given, strict=False)
            return len(wanted) == len(given) and all(self._unify(*pair, found) for pair in pairs)
        return _same(wanted, given)

    def _unify_node(self, wanted: Node, given: Any, found: Bindings) -> bool:
        if wanted in found:
            return _same(found[wanted], given)
        found[wanted] = given
        if wanted.op == "placeholder":
            return True
        if not isinstance(given, Node) or given.op != wanted.op or given in self._barred:
            return False
        if wanted.op == "get_attr":
            return _same(fetch(self._pattern, wanted.target), fetch(self._subject, given.target))
        arguments = [(node.args, node.kwargs) for node in (wanted, given)]
        return wanted.target == given.target and self._unify(arguments[0], arguments[1], found)

    def _is_replaceable(self, results: Sequence[Node], found: Bindings) -> bool:
        """Whether all of it could run at the place of its last node, unseen from outside."""
        inner = _inner(self._subject.graph, found)
        given = leaves([value for key, value in found.items() if key.op == "placeholder"])
        if len(inner) != sum(key.op != "placeholder" for key in found):
            return False
        if any(isinstance(value, Node) and value in inner for value in given):
            return False
        exits = [found[result] for result in results]
        work = [node for node in inner if node.op != "get_attr"]
        if any(user not in inner for node in work if node not in exits for user in node.users):
            return False
        node = work[0] if work else inner[-1]
        while (node := node.next) is not inner[-1].next:
            reads_result = any(source in exits for source in node.all_input_nodes)
            if node not in inner and (reads_result or node.is_impure()):
                return False
        return True


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a is b or (a.dtype is b.dtype and not b.requires_grad and a.equal(b))
    return a is b or (map_aggregate(a, type) == map_aggregate(b, type) and bool(a == b))
