"""Runs a graph through the converters: eagerly, or into whichever program is being recorded."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir

from proa._C import Tensor
from proa._capture.sizes import OpenSizeError
from proa._capture.source import attributed_to
from proa.autograd._recorder import active
from proa.ir import SourceLine, Value, symbols_in
from proa.onnx._diagnosis import cause_of
from proa.onnx._errors import ModelError, Undecided, UnsupportedError
from proa.onnx._folding import folded
from proa.onnx._graphs import initial, key_of, title_of
from proa.onnx._limits import MOST_NESTING, MOST_NODES, check_shape
from proa.onnx._model import Model, function_from
from proa.onnx._node import CONVERTERS, Node
from proa.onnx._schemas import body_of, check_shared_types, defaults_of, plain
from proa.onnx._values import Item

_Attributes = Mapping[str, onnx_ir.Attr]
_BAD_NODE = (ValueError, TypeError, IndexError, ArithmeticError, UnsupportedError)


@dataclass
class Session:
    """One run of a model."""

    model: Model
    weights: Mapping[onnx_ir.Value, Tensor] = field(default_factory=dict)  # replace initializers
    may_train: bool = True  # false after a Module's eval(), whatever the nodes say
    is_converted: bool = False  # true after a Module's double(), which constants do not follow
    recorded_nodes: int = 0
    settings: set[Value] = field(default_factory=set)  # inputs that are cheap to specialise on


@dataclass
class Frame:
    """The names in scope in a graph or a function body."""

    session: Session
    opsets: Mapping[str, int]
    arguments: _Attributes = field(default_factory=dict)  # the attributes of the function's call
    items: MutableMapping[onnx_ir.Value, Item] = field(default_factory=dict)
    depth: int = 0
    is_builtin: bool = False  # in a body from ONNX, whose nodes mean nothing to the user

    def nested(self) -> Frame:
        items = ChainMap({}, self.items)
        return Frame(
            self.session, self.opsets, self.arguments, items, self.depth + 1, self.is_builtin
        )

    def run(self, graph: onnx_ir.Graph, inputs: Sequence[Item]) -> list[Item]:
        """An input that is left out, or None, is its initializer if it has one."""
        if self.depth > 2 * MOST_NESTING:
            raise ModelError(f"subgraphs and functions are nested more than {MOST_NESTING} deep")
        if len(inputs) > len(graph.inputs):
            raise ValueError(f"a graph of {len(graph.inputs)} inputs is given {len(inputs)}")
        if active():
            self.session.recorded_nodes += len(graph) + 1
            if self.session.recorded_nodes > MOST_NODES:
                raise ModelError(f"with its loops written out it has more than {MOST_NODES} nodes")
        items, weights = self.items, self.session.weights
        items.update(dict.fromkeys(graph.inputs))
        for value in graph.initializers.values():
            items[value] = weights[value] if value in weights else initial(value)
        items.update(
            (x, item) for x, item in zip(graph.inputs, inputs, strict=False) if item is not None
        )
        for position, (node, spent) in enumerate(_schedule(graph)):
            if self.is_builtin:
                self._run_node(node)
            else:
                self._run_named(node, position)
            for value in spent:
                items.pop(value, None)
        return [items[value] for value in graph.outputs]

    def _run_named(self, node: onnx_ir.Node, position: int) -> None:
        title = title_of(node)
        try:
            with attributed_to(SourceLine(self.session.model.name, position, title)):
                self._run_node(node)
        except OpenSizeError as error:
            raise Undecided(f"{title}: {error}", symbols=symbols_in(error.size)) from None
        except _BAD_NODE as error:
            inputs = [None if value is None else self.items.get(value) for value in node.inputs]
            cause = cause_of(error, node, self.opsets.get(node.domain, 1), inputs)
            error.args = (f"{title}: {cause}",)
            raise

    def _run_node(self, node: onnx_ir.Node) -> None:
        inputs = [None if value is None else self.items[value] for value in node.inputs]
        found = CONVERTERS.get(key_of(node))
        if not (self.is_builtin or self.session.is_converted):
            check_shared_types(node, self.opsets.get(node.domain, 1), inputs)
        results: Any
        if found is None or node.op_identifier() in self.session.model.functions:
            results = self.call(node, inputs)
        else:
            attributes = {name: plain(x) for name, x in self._attributes(node).items()}
            view = Node(self, node, attributes, inputs)
            results = folded(view) or found.convert(view)
        results = results if isinstance(results, tuple) else (results,)
        if any(value.name for value in node.outputs[len(results) :]):
            raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for result in results:
            if isinstance(result, Tensor) and result._symbol:
                check_shape("the result", result.shape)
        self.items.update(zip(node.outputs, results, strict=False))

    def _attributes(self, node: onnx_ir.Node) -> dict[str, onnx_ir.Attr]:
        found = dict(defaults_of(node.domain, node.op_type, self.opsets.get(node.domain, 1)))
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                found[name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                found[name] = self.arguments[attribute.ref_attr_name]
        return found

    def call(self, node: onnx_ir.Node, inputs: Sequence[Item]) -> tuple[Item, ...]:
        """Runs the node's function: the model's own, or else ONNX's."""
        model, attributes = self.session.model, self._attributes(node)
        function = model.functions.get(node.op_identifier())
        is_builtin = function is None
        if function is None:
            function = self._builtin(node, attributes, inputs)
        defaults = {name: x for name, x in function.attributes.items() if x.value is not None}
        opsets = {**self.opsets, **function.opset_imports}
        frame = Frame(self.session, opsets, defaults | attributes, {}, self.depth + 1, is_builtin)
        return tuple(frame.run(function.graph, inputs))

    def _builtin(
        self, node: onnx_ir.Node, attributes: _Attributes, inputs: Sequence[Item]
    ) -> onnx_ir.Function:
        """A node keeps its latest body, since a Module runs it again and again."""
        types: Hashable = tuple(
            (repr(getattr(x, "shape", x is None)), getattr(x, "dtype", None)) for x in inputs
        )
        key = (types, [id(attribute) for attribute in attributes.values()])
        latest = node.meta.get("body")
        if latest is None or latest[0] != key:
            body = body_of(node, self.opsets[node.domain], attributes, inputs)
            latest = node.meta["body"] = (key, function_from(body), attributes)
        function: onnx_ir.Function = latest[1]
        return function


def _schedule(graph: onnx_ir.Graph) -> list[tuple[onnx_ir.Node, list[onnx_ir.Value]]]:
    """Each node, with the values that nothing reads after it."""
    if "schedule" not in graph.meta:
        spent: dict[onnx_ir.Node, list[onnx_ir.Value]] = {node: [] for node in graph}
        positions = {node: position for position, node in enumerate(graph)}
        for node in graph:
            for value in node.outputs:
                users = value.consumers()
                if not value.is_graph_output() and all(user in positions for user in users):
                    spent[max(users, key=positions.__getitem__, default=node)].append(value)
        graph.meta["schedule"] = list(spent.items())
    schedule: list[tuple[onnx_ir.Node, list[onnx_ir.Value]]] = graph.meta["schedule"]
    return schedule
