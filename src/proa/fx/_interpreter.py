"""Runs a graph node by node, with a method to override for each kind."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from proa.fx._graph import Graph, fetch
from proa.fx._graph_module import GraphModule
from proa.fx._node import Node, last_readers, map_arg
from proa.fx._proxy import GraphAppendingTracer
from proa.nn import Module

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    def __init__(
        self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None
    ) -> None:
        if graph is None and not isinstance(module, GraphModule):
            raise TypeError(f"expected a GraphModule or a graph, not {type(module).__name__}")
        self.module = module
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}
        self.args_iter: Iterator[Any] = iter(())

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None) -> Any:
        """The graph's result. Nodes in `initial_env` are taken from there, and not run."""
        self.env, self.args_iter = dict(initial_env or {}), iter(args)
        nodes = list(self.graph.nodes)
        last_reader = last_readers(nodes)
        for node in nodes:
            if node not in self.env:
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    error.add_note(f"while running {node.format_node()}")
                    raise
            if node.op == "output":
                if spare := len(list(self.args_iter)):
                    raise TypeError(
                        f"run: the graph takes {len(args) - spare} of {len(args)} arguments"
                    )
                return self.env[node]
            for source in node.all_input_nodes:
                if self.garbage_collect_values and last_reader[source] is node:
                    del self.env[source]
        return None

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        return map_arg(args, self.env.__getitem__)

    def fetch_attr(self, target: str) -> Any:
        return fetch(self.module, target)

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        if target.startswith("*"):
            return {} if target.startswith("**") else tuple(self.args_iter)
        for given in self.args_iter:
            return given
        if not args:
            raise TypeError(f"run: the argument {target!r} is missing")
        return args[0]

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return args[0]


class Transformer(Interpreter):
    """Runs a graph on proxies, so that what the overridden methods compute becomes a new one."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.new_graph = Graph()
        self.tracer = GraphAppendingTracer(self.new_graph)

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)
