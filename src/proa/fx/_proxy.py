"""Stand-ins for values, which append a node for whatever is done to them."""

from __future__ import annotations

import dataclasses
import dis
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from proa._cached import cached_property
from proa.functions import _calls
from proa.fx._code import BINARY, COMPARISONS, UNARY
from proa.fx._graph import Graph
from proa.fx._node import UPDATING_OPERATORS, Node, Target, leaves, map_aggregate


class TraceError(ValueError):
    """The traced code needed something that a proxy does not have: a value or a length."""


class GraphAppendingTracer:
    """What a `Proxy` appends its nodes through."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Library functions look for proxies among their arguments only while there can be any.
        _calls.interceptors.append(intercept)
        weakref.finalize(self, _calls.interceptors.remove, intercept)

    def create_node(
        self,
        kind: str,
        target: Target,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Proxy:
        args, kwargs = self.create_arg(tuple(args)), self.create_arg(dict(kwargs))
        return self.proxy(self.create_node(kind, target, args, kwargs, name, type_expr))

    def create_arg(self, a: Any) -> Any:
        """A value as a node's argument: each proxy in it becomes its node."""
        return map_aggregate(a, self._leaf)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Proxy):
            if value.node.graph is not self.graph:
                raise TraceError(f"{value} belongs to another graph")
            return value.node
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            return self.create_proxy("call_function", type(value), (), fields).node
        if holds_proxy(list(getattr(value, "__dict__", {}).values())):
            raise TraceError(
                f"a {type(value).__name__} holds traced values; only tuples, lists, dicts and "
                "dataclasses may"
            )
        return value

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError(
            f"the traced value {obj.node} decides control flow, which a graph cannot hold; fix "
            "it with concrete_args, make the code a leaf with fx.wrap, or use proa.compile"
        )

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(f"the traced value {obj.node} has no known length to iterate over")


def holds_proxy(nest: Any) -> Proxy | None:
    return next((leaf for leaf in leaves(nest) if isinstance(leaf, Proxy)), None)


def intercept(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Records a call of a function, or of a method by name, if a proxy is among its arguments."""
    if (proxy := holds_proxy((args, kwargs))) is None:
        return NotImplemented
    kind = "call_method" if isinstance(function, str) else "call_function"
    return proxy.tracer.create_proxy(kind, function, args, kwargs)


class Proxy:
    __array_ufunc__ = None  # so that NumPy's operators give way to ours
    __proa_intercept__ = staticmethod(intercept)  # the core asks this where an op refuses a proxy

    def __init__(self, node: Node, tracer: GraphAppendingTracer | None = None) -> None:
        vars(self).update(node=node, tracer=tracer or GraphAppendingTracer(node.graph))

    node: Node
    tracer: GraphAppendingTracer

    def __getattr__(self, name: str) -> Attribute:
        if name.startswith("__"):  # a library's probe for a protocol
            raise AttributeError(name)
        return Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise TraceError(f"assigning {name!r} of the traced value {self.node} cannot be recorded")

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __getitem__(self, index: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})

    def __iter__(self) -> Iterator[Any]:
        # In `a, b = x` the statement knows the length.
        frame = sys._getframe(1)
        now = next(i for i in dis.get_instructions(frame.f_code) if i.offset == frame.f_lasti)
        if now.opname == "UNPACK_SEQUENCE":
            return iter([self[index] for index in range(now.argval)])
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def __len__(self) -> NoReturn:
        raise TraceError(f"len({self.node}) is not known while tracing; call fx.wrap('len')")

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"Proxy({self.node})"


class Attribute(Proxy):
    """`x.name`. It gets a node of its own only if it is used other than by calling it."""

    def __init__(self, root: Proxy, attr: str) -> None:
        vars(self).update(_root=root, _name=attr, tracer=root.tracer)

    @cached_property
    def node(self) -> Node:  # type: ignore[override]
        return self.tracer.create_proxy("call_function", getattr, (self._root, self._name), {}).node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy(
            "call_method", vars(self)["_name"], (self._root, *args), kwargs
        )


def _add_operator(function: Callable[..., Any], is_reflected: bool = False) -> None:
    def method(self: Proxy, *others: Any) -> Proxy:
        operands = (*others, self) if is_reflected else (self, *others)
        return self.tracer.create_proxy("call_function", function, operands, {})

    setattr(Proxy, f"__{'r' * is_reflected}{function.__name__.rstrip('_')}__", method)


for _name in (*BINARY, *COMPARISONS, *UNARY, "abs"):
    _add_operator(getattr(operator, _name))
for _name in BINARY:
    _add_operator(getattr(operator, _name), is_reflected=True)
for _function in UPDATING_OPERATORS:
    _add_operator(_function)
