"""Runs a module's `forward` on proxies."""

from __future__ import annotations

import inspect
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import proa
from proa._C import Tensor
from proa.fx._graph import Graph
from proa.fx._graph_module import GraphModule
from proa.fx._node import leaves, map_aggregate
from proa.fx._proxy import GraphAppendingTracer, Proxy, TraceError
from proa.fx._wrapping import Patches
from proa.nn import Module, Parameter, Sequential

Traceable = Module | Callable[..., Any]

PH: Any = object()
"""In a nest of `concrete_args`, marks a part that is traced after all."""

_patching = threading.RLock()


class Tracer(GraphAppendingTracer):
    """Subclass it to choose which modules stay whole: see `is_leaf_module`."""

    proxy_buffer_attributes = True  # else what is computed from a buffer would be a constant

    def __init__(
        self,
        autowrap_modules: Sequence[ModuleType] = (math,),
        autowrap_functions: Sequence[Callable[..., Any]] = (),
    ) -> None:
        super().__init__(Graph())
        self.root = Module()
        self._namespaces = [vars(module) for module in autowrap_modules]
        public = (v for names in self._namespaces for k, v in names.items() if k[0] != "_")
        self._patches = Patches([*filter(inspect.isroutine, public), *autowrap_functions])
        self._paths: dict[int, str] = {}
        self._attributes: dict[str, Proxy] = {}

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        """Whether a call of `m` is one node. By default, that of any of Proa's own layers."""
        return type(m).__module__.startswith("proa.nn.") and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        if id(mod) not in self._paths:
            raise TraceError(f"a {type(mod).__name__} is called, but is no submodule of the root")
        return self._paths[id(mod)]

    def call_module(
        self, m: Module, forward: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        path = self.path_of_module(m)
        if self.is_leaf_module(m, path):
            return self.create_proxy("call_module", path, args, kwargs)
        self._patches.wrap_leaves_in(getattr(m.forward, "__globals__", {}))
        return forward(*args, **kwargs)

    def trace(self, root: Traceable, concrete_args: Mapping[str, Any] | None = None) -> Graph:
        """`concrete_args` gives values to arguments that decide control flow."""
        if not callable(root):
            raise TypeError(f"trace: expected a Module or a function, not {type(root).__name__}")
        self.root = root if isinstance(root, Module) else Module()
        function = root.forward if isinstance(root, Module) else root
        self.graph, self._attributes = Graph(), {}
        self._paths = _paths_under(self.root)
        args, kwargs = self._placeholders(function, concrete_args or {})
        random_state = proa.get_rng_state().tolist()
        with _patching, self._patches:
            self._patch(getattr(inspect.unwrap(function), "__globals__", {}))
            result = function(*args, **kwargs)
        self.create_node("output", "output", (self.create_arg(result),), {})
        if proa.get_rng_state().tolist() != random_state:
            warnings.warn(
                "trace: random numbers that were drawn without a traced argument are constants in "
                "the graph; use rand_like, or draw them in a function under fx.wrap",
                stacklevel=3,
            )
        return self.graph

    def _placeholders(
        self, function: Callable[..., Any], concrete: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        parameters = inspect.signature(function).parameters
        if unknown := [name for name in concrete if name not in parameters]:
            raise TypeError(f"trace: concrete_args has {unknown}, which the function does not take")
        given: dict[str, Any] = {}
        for name, p in parameters.items():
            stars = "**" if p.kind is p.VAR_KEYWORD else "*" * (p.kind is p.VAR_POSITIONAL)
            default = () if p.default is p.empty else (p.default,)
            marks = {"keyword_only": True} if p.kind is p.KEYWORD_ONLY else {}
            given[name] = self.proxy(self.create_node("placeholder", stars + name, default, marks))
        # A variadic parameter is traced as empty, unless `concrete_args` gives it a form.
        empty: dict[Any, Any] = {
            inspect.Parameter.VAR_POSITIONAL: (),
            inspect.Parameter.VAR_KEYWORD: {},
        }
        variadic = {name: empty[p.kind] for name, p in parameters.items() if p.kind in empty}
        for name, value in {**variadic, **concrete}.items():
            given[name] = self._fixed(given[name], value, name)
        args, kwargs = [], {}
        for name, p in parameters.items():
            if p.kind is p.KEYWORD_ONLY:
                kwargs[name] = given[name]
            elif p.kind is p.VAR_POSITIONAL:
                args += given[name]
            elif p.kind is p.VAR_KEYWORD:
                kwargs |= given[name]
            else:
                args.append(given[name])
        return args, kwargs

    def _fixed(self, proxy: Proxy, value: Any, name: str) -> Any:
        """`value`, after nodes which check that later calls pass the same."""
        if value is PH:
            return proxy
        if not any(leaf is PH for leaf in leaves(value)):
            self.create_proxy("call_function", check_same_, (proxy, value, name), {})
            return value
        length = self.create_proxy("call_function", len, (proxy,), {})
        self._fixed(length, len(value), f"the length of {name}")
        keys = value if isinstance(value, dict) else range(len(value))
        parts = [self._fixed(proxy[key], value[key], f"{name}[{key!r}]") for key in keys]
        if isinstance(value, dict):
            return dict(zip(value, parts, strict=True))
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)

    def _patch(self, namespace: dict[str, Any]) -> None:
        thread, call, read = threading.get_ident(), Module.__call__, Module.__getattribute__

        def traced_call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return call(module, *args, **kwargs)
            return self.call_module(module, call.__get__(module), args, kwargs)

        def traced_read(module: Module, name: str) -> Any:
            value = read(module, name)
            if isinstance(value, Tensor) and id(value) in self._paths:
                is_buffer = self.proxy_buffer_attributes and name in read(module, "_members")
                if (isinstance(value, Parameter) or is_buffer) and threading.get_ident() == thread:
                    return self._attribute(self._paths[id(value)])
            return value

        def traced_write(module: Module, name: str, value: Any) -> None:
            if not any(isinstance(leaf, Proxy) for leaf in leaves(value)):
                return write(module, name, value)
            # `self.total += x` assigns back what it has updated in place.
            old = self._attributes.get(self._paths.get(id(vars(module).get(name)), ""))
            updated = isinstance(value, Proxy) and value.node.is_impure() and value.node.args[:1]
            if old is None or updated != (old.node,):
                raise TraceError(f"{type(module).__name__}.{name} is assigned a traced value")

        write = Module.__setattr__
        self._patches.set_method(Module, "__call__", traced_call)
        self._patches.set_method(Module, "__getattribute__", traced_read)
        self._patches.set_method(Module, "__setattr__", traced_write)
        self._patches.wrap_registered()
        for names in (namespace, *self._namespaces):
            self._patches.wrap_leaves_in(names)

    def _attribute(self, path: str) -> Proxy:
        if path not in self._attributes:
            self._attributes[path] = self.create_proxy("get_attr", path, (), {})
        return self._attributes[path]

    def create_arg(self, a: Any) -> Any:
        """Also reads each real tensor and module from the root, and adds it there if need be."""
        return super().create_arg(map_aggregate(a, self._from_root))

    def _from_root(self, value: Any) -> Any:
        if not isinstance(value, Tensor | Module):
            return value
        if id(value) not in self._paths:
            if isinstance(value, Tensor) and value.grad_fn is not None:
                raise TraceError(
                    "a tensor was computed from parameters that were not read as a module's "
                    "attributes, so the graph would hold a stale constant"
                )
            names = (f"_tensor_constant{number}" for number in itertools.count())
            name = self._paths[id(value)] = next(n for n in names if not hasattr(self.root, n))
            setattr(self.root, name, value)
        return self._attribute(self._paths[id(value)])


def check_same_(given: Any, traced: Any, name: str) -> None:
    """The underscore keeps it from being taken for dead code."""
    plain = not any(isinstance(leaf, Tensor) for leaf in leaves((given, traced)))
    if not (given is traced or (plain and given == traced)):
        raise ValueError(f"{name} was traced as {traced!r}, but is now {given!r}")


def _paths_under(root: Module) -> dict[int, str]:
    """Of each submodule, and of each tensor that is an attribute, by its id."""
    paths: dict[int, str] = {}
    for path, module in root.named_modules():
        paths[id(module)] = path
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                paths.setdefault(id(value), f"{path}.{name}" if path else name)
    return paths


def symbolic_trace(root: Traceable, concrete_args: Mapping[str, Any] | None = None) -> GraphModule:
    """A module that does what `root` does, with a `graph` of its calls."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, getattr(root, "__name__", type(root).__name__))
