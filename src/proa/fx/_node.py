"""One step of a graph, and the nests of arguments that refer to other steps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from proa.fx._graph import Graph

Target: TypeAlias = str | Callable[..., Any]

KINDS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")

_UPDATES = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
UPDATING_OPERATORS = tuple(getattr(operator, f"i{name}") for name in _UPDATES.split())


def map_aggregate(nest: Any, /, fn: Callable[[Any], Any]) -> Any:
    """The nest of tuples, lists, dicts and slices, with `fn` of each leaf."""
    if isinstance(nest, tuple):
        items = [map_aggregate(item, fn) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else tuple(items)
    if isinstance(nest, list):
        return [map_aggregate(item, fn) for item in nest]
    if isinstance(nest, dict):
        return {key: map_aggregate(item, fn) for key, item in nest.items()}
    if isinstance(nest, slice):
        return slice(*map_aggregate((nest.start, nest.stop, nest.step), fn))
    return fn(nest)


def map_arg(nest: Any, /, fn: Callable[[Node], Any]) -> Any:
    """The nest with `fn` of each node."""
    return map_aggregate(nest, lambda leaf: fn(leaf) if isinstance(leaf, Node) else leaf)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(nest, found.append)
    return found


def last_readers(nodes: Sequence[Node]) -> dict[Node, Node]:
    """For each node that is read, the one after which its value can be freed."""
    return {source: node for node in nodes for source in node.all_input_nodes}


class Node:
    """`op` says what `target` is: a parameter's name, an attribute's path, a function, the name of
    a method of the first argument, or a submodule's path. An `output` returns its first argument.

    `users` has the nodes that read this one. It follows assignments to `args` and `kwargs`.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Target,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        return_type: Any = None,
    ) -> None:
        self.graph, self.name, self.op, self.target = graph, name, op, target
        self.type = return_type
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}
        self._prev = self._next = self
        self._erased = False
        self._inputs: list[Node] = []
        self._read(args, kwargs or {})

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, args: Sequence[Any]) -> None:
        self._read(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: Mapping[str, Any]) -> None:
        self._read(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._inputs)

    @property
    def next(self) -> Node:
        return self._next

    @property
    def prev(self) -> Node:
        return self._prev

    def _read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for source in self._inputs:
            del source.users[self]
        self._args: tuple[Any, ...] = map_aggregate(tuple(args), lambda leaf: leaf)
        self._kwargs: dict[str, Any] = _FrozenKeywords(kwargs)
        found = leaves((self._args, self._kwargs))
        self._inputs = list(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Node)))
        for source in self._inputs:
            source.users[self] = None

    def update_arg(self, idx: int, arg: Any) -> None:
        args = list(self._args)
        args[idx] = arg
        self.args = args

    def insert_arg(self, idx: int, arg: Any) -> None:
        self.args = (*self._args[:idx], arg, *self._args[idx:])

    def update_kwarg(self, key: str, arg: Any) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Any) -> None:
        nest = self._args, self._kwargs
        self._read(*map_arg(nest, lambda node: new_input if node is old_input else node))

    def replace_all_uses_with(
        self,
        replace_with: Any,
        delete_user_cb: Callable[[Node], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list[Node]:
        """Changes the users, or those that `delete_user_cb` accepts, and returns them."""
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = list(filter(delete_user_cb, self.users))
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def prepend(self, x: Node) -> None:
        """Moves `x` to just before this node."""
        if x.graph is not self.graph or self._erased or x._erased:
            raise RuntimeError(f"cannot move {x} beside {self}: they are not in one graph")
        if x is not self:
            x._unlink()
            x._prev, x._next = self._prev, self
            self._prev._next = self._prev = x

    def append(self, x: Node) -> None:
        """Moves `x` to just after this node."""
        if self._erased:
            raise RuntimeError(f"cannot move {x} after {self}, which is erased")
        self._next.prepend(x)

    def _unlink(self) -> None:
        # Its own links stay, so that a loop which stands on it can go on.
        self._prev._next, self._next._prev = self._next, self._prev

    def is_impure(self) -> bool:
        """Whether it matters though nothing reads it: it writes, or is an end of the graph."""
        if self.op in ("placeholder", "output"):
            return True
        if self.op == "call_module":
            owner = self.graph.owning_module
            if owner is None:
                return True
            return any(
                getattr(part, "inplace", False) or (part.training and part._buffers)
                for part in owner.get_submodule(str(self.target)).modules()
            )
        name = self.target if isinstance(self.target, str) else getattr(self.target, "__name__", "")
        if getattr(operator, name, None) is self.target:
            return self.target in (*UPDATING_OPERATORS, operator.setitem)
        writes = self._kwargs.get("inplace") or self._kwargs.get("out") is not None
        return self.op != "get_attr" and bool(writes or name.endswith("_"))

    def format_node(self) -> str:
        target = getattr(self.target, "__name__", self.target)
        args, kwargs = map_arg((self._args, self._kwargs), lambda node: _Text(f"%{node}"))
        if self.op == "output":
            return f"return {args[0]}"
        call = f"(args = {args}, kwargs = {kwargs})" if self.op.startswith("call") else ""
        return f"%{self} : [num_users={len(self.users)}] = {self.op}[target={target}]{call}"

    def __repr__(self) -> str:
        return self.name


class _Text(str):
    __repr__ = str.__str__


class _FrozenKeywords(dict[str, Any]):
    """A change in place would leave `users` behind."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a node's kwargs cannot be changed in place; assign them, or update_kwarg")

    __setitem__ = __delitem__ = __ior__ = pop = popitem = update = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
