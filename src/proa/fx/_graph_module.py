"""A module whose `forward` is printed from a graph."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Mapping
from typing import Any

from proa._C import Tensor
from proa.fx._code import PythonCode, python_code
from proa.fx._graph import Graph, fetch
from proa.nn import Module, Parameter

Root = Module | Mapping[str, Any]


class GraphModule(Module):
    """Shares with `root` the submodules, parameters and buffers that the graph names.

    After editing `graph`, call `recompile`.
    """

    code: str
    _graph: Graph

    def __init__(self, root: Root, graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        if not isinstance(root, Module | Mapping):
            raise TypeError(f"root must be a Module or a dict, not {type(root).__name__}")
        self._take_own_class(class_name)
        self.training = root.training if isinstance(root, Module) else True
        # A module comes before what lies inside it.
        for path in sorted(_paths(graph), key=lambda path: path.count(".")):
            copy_attribute(root, self, path)
        self.graph = graph

    def _take_own_class(self, name: str) -> None:
        """`forward` is a method like any other, so each graph needs a class."""
        self.__class__ = type(name, (type(self),), {"__module__": __name__})

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, not {type(graph).__name__}")
        self._graph, graph.owning_module = graph, self
        self.recompile()

    def recompile(self) -> PythonCode:
        code = python_code(self.graph)
        # Tracebacks and `proa.compile` find the source under this name.
        filename = f"<proa.fx {hashlib.sha256(code.src.encode()).hexdigest()[:12]}>"
        linecache.cache[filename] = (len(code.src), None, code.src.splitlines(True), filename)
        namespace = dict(code.globals)
        exec(compile(code.src, filename, "exec"), namespace)
        self.code, type(self).forward = code.src, namespace["forward"]
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        """Puts `m` at a dotted path. False where something other than a module is in the way."""
        path, _, name = target.rpartition(".")
        try:
            _container(self, path).add_module(name, m)
        except KeyError:
            return False
        return True

    def delete_submodule(self, target: str) -> bool:
        if target not in dict(self.named_modules(remove_duplicate=False)) or not target:
            return False
        path, _, name = target.rpartition(".")
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        used = [f"{path}." for path in _paths(self.graph)]
        for path, _ in list(self.named_modules(remove_duplicate=False)):
            if not any(u.startswith(f"{path}.") or f"{path}.".startswith(u) for u in used):
                self.delete_submodule(path)

    def print_readable(self, print_output: bool = True) -> str:
        body = "".join(f"    {line}" for line in self.code.splitlines(keepends=True))
        text = f"class {type(self).__name__}(proa.nn.Module):\n{body}"
        if print_output:
            print(text)
        return text

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.code}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__base__, type(self).__name__), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graph = self._graph


def _blank(cls: type[GraphModule], name: str) -> GraphModule:
    module = object.__new__(cls)
    module._take_own_class(name)
    return module


def _paths(graph: Graph) -> list[str]:
    targets = (str(node.target) for node in graph.nodes if node.op in ("get_attr", "call_module"))
    return list(dict.fromkeys(targets))


def _container(root: Module, path: str, like: Root | None = None) -> Module:
    """The module at a dotted path, with plain ones made where there are none."""
    for name in path.split(".") if path else ():
        like = getattr(like, name, None)
        if name not in root._modules:
            root.add_module(name, Module())
            root.get_submodule(name).training = getattr(like, "training", root.training)
        root = root.get_submodule(name)
    return root


def copy_attribute(source: Root, target: Module, path: str, new_path: str | None = None) -> None:
    if isinstance(source, Mapping) and path not in source:
        raise KeyError(f"the graph needs {path!r}, which root lacks")
    value = source[path] if isinstance(source, Mapping) else fetch(source, path)
    folder, _, name = (new_path or path).rpartition(".")
    owner = _container(target, folder, source)
    if getattr(owner, name, None) is value:
        return
    if hasattr(GraphModule, name) or (owner is target and name == "code"):
        raise ValueError(f"a GraphModule cannot hold {path!r}, since it uses that name itself")
    if isinstance(value, Tensor) and not isinstance(value, Parameter):
        is_saved = isinstance(source, Mapping) or path in source.state_dict(keep_vars=True)
        owner.register_buffer(name, value, persistent=is_saved)
    else:
        setattr(owner, name, value)
