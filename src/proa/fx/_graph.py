"""A list of nodes that may be edited while it is walked."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import reduce
from typing import Any

from proa import _text
from proa.fx._names import Names
from proa.fx._node import KINDS, Node, Target, map_aggregate, map_arg
from proa.nn import Module

Args = Sequence[Any] | None
Kwargs = Mapping[str, Any] | None


def fetch(module: object, path: Target) -> Any:
    """The attribute at a dotted path."""
    try:
        return reduce(getattr, str(path).split("."), module)
    except AttributeError:
        raise AttributeError(f"{type(module).__name__} has no attribute {path!r}") from None


class Graph:
    def __init__(self, owning_module: Module | None = None) -> None:
        self.owning_module = owning_module
        self._names = Names()
        self._end = Node(self, "", "root", "")  # closes the ring of nodes
        self._insert: Callable[[Node], None] = self._end.prepend

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._end)

    def find_nodes(self, *, op: str, target: Target | None = None) -> list[Node]:
        return [n for n in self.nodes if n.op == op and (target is None or n.target == target)]

    def output_node(self) -> Node:
        if not (found := self.find_nodes(op="output")):
            raise RuntimeError("the graph has no output node")
        return found[0]

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[object]:
        """New nodes go before `n`, or first of all: from now on, or for one `with` block."""
        return self.inserting_after(self._end) if n is None else self._inserting(n.prepend)

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[object]:
        """Each new node goes right after `n`, or last of all."""
        return self.inserting_before(self._end) if n is None else self._inserting(n.append)

    def _inserting(self, insert: Callable[[Node], None]) -> AbstractContextManager[object]:
        restoring = ExitStack()
        restoring.callback(setattr, self, "_insert", self._insert)
        self._insert = insert
        return restoring

    def create_node(
        self,
        op: str,
        target: Target,
        args: Args = None,
        kwargs: Kwargs = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        _check_target(op, target)
        if not isinstance(args, tuple | list | None):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}")
        wish = name or (target if isinstance(target, str) else getattr(target, "__name__", "call"))
        wish = wish.strip("_") if wish.startswith("__") else wish.replace("*", "")
        node = Node(self, self._names.fresh(wish), op, target, return_type=type_expr)
        self._insert(node)
        node._read(args or (), kwargs or {})
        return node

    def placeholder(
        self, name: str, type_expr: Any = None, default_value: Any = inspect.Signature.empty
    ) -> Node:
        args = () if default_value is inspect.Signature.empty else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Args = None,
        kwargs: Kwargs = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def call_method(
        self, method_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None
    ) -> Node:
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_module(
        self, module_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None
    ) -> Node:
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def output(self, result: Any, type_expr: Any = None) -> Node:
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.graph is not self or to_erase._erased:
            raise RuntimeError(f"erase_node: {to_erase} is not in this graph")
        if to_erase.users:
            raise RuntimeError(f"erase_node: {to_erase} is still used by {list(to_erase.users)}")
        to_erase._unlink()
        to_erase._read((), {})
        to_erase._erased = True

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda x: x) -> Node:
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        copy = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        copy.meta = dict(node.meta)
        return copy

    def graph_copy(self, g: Graph, val_map: dict[Node, Any]) -> Any:
        """Copies the nodes that `val_map` lacks, and enters them there. Gives what `g` returns."""
        for node in g.nodes:
            if node.op == "output":
                return map_arg(node.args[0], val_map.__getitem__)
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] = Node.is_impure) -> bool:
        """Erases the pure nodes that nothing reads. Says whether there were any."""
        before = len(self.nodes)
        for node in reversed(self.nodes):
            if not node.users and not is_impure_node(node):
                self.erase_node(node)
        return len(self.nodes) < before

    def lint(self) -> None:
        """Raises if the graph could not run."""
        self._check_order()
        for node in self.nodes if self.owning_module is not None else ():
            if node.op in ("get_attr", "call_module"):
                try:
                    found = fetch(self.owning_module, node.target)
                except AttributeError as error:
                    raise RuntimeError(f"node {node}: {error}") from None
                if node.op == "call_module" and not isinstance(found, Module):
                    raise RuntimeError(f"node {node}: {node.target!r} is not a Module")

    def _check_order(self) -> None:
        defined: set[Node] = set()
        for node in self.nodes:
            _check_target(node.op, node.target)
            for source in node.all_input_nodes:
                if source.graph is not self:
                    raise RuntimeError(f"node {node} reads {source}, which is of another graph")
                if source not in defined:
                    raise RuntimeError(f"node {node} reads {source} before it is defined")
            if node.op == "output" and node.next is not self._end:
                raise RuntimeError(f"node {node.next} comes after the output")
            defined.add(node)

    def print_tabular(self) -> None:
        rows = [("opcode", "name", "target", "args", "kwargs")]
        for n in self.nodes:
            target = getattr(n.target, "__name__", str(n.target))
            rows.append((n.op, n.name, target, str(n.args), str(n.kwargs)))
        print(_text.table(rows))

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    def __reduce__(self) -> tuple[Any, ...]:
        """As a flat list, since following the links of a long graph would overflow the stack."""
        places = {node: _Place(index) for index, node in enumerate(self.nodes)}
        rows = [
            (n.op, n.target, *map_arg((n.args, n.kwargs), places.__getitem__), n.name, n.meta)
            for n in places
        ]
        return _rebuilt, (rows,)


class _Place:
    def __init__(self, index: int) -> None:
        self.index = index


def _rebuilt(rows: list[tuple[Any, ...]]) -> Graph:
    graph = Graph()
    nodes: list[Node] = []
    for op, target, args, kwargs, name, meta in rows:
        args, kwargs = map_aggregate(
            (args, kwargs), lambda leaf: nodes[leaf.index] if isinstance(leaf, _Place) else leaf
        )
        nodes.append(graph.create_node(op, target, args, kwargs, name))
        nodes[-1].meta = meta
    return graph


def _check_target(op: str, target: object) -> None:
    if op not in KINDS:
        raise ValueError(f"a node's op must be one of {', '.join(KINDS)}, not {op!r}")
    if not (callable(target) if op == "call_function" else isinstance(target, str)):
        wanted = "callable" if op == "call_function" else "a string"
        raise TypeError(f"the target of a {op} node must be {wanted}, not {target!r}")


class Nodes:
    """A live view of a graph's nodes."""

    def __init__(self, end: Node) -> None:
        self._end = end

    def _walk(self, link: str) -> Iterator[Node]:
        node = self._end
        while (node := getattr(node, link)) is not self._end:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("prev")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(list(self))
