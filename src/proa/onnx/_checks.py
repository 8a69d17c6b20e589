"""Finds what is wrong with a model's structure, and every op that cannot be imported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import onnx_ir
from onnx.defs import OpSchema

from proa.onnx import _ops  # noqa: F401  (registers the converters)
from proa.onnx._errors import ModelError, UnsupportedError, quoted
from proa.onnx._graphs import key_of, node_name, op_name, subgraphs, title_of
from proa.onnx._limits import MOST_NESTING, MOST_NODES
from proa.onnx._node import CONVERTERS
from proa.onnx._schemas import NEWEST_OPSET, OLDEST_OPSET, has_body, schema_of

_MOST_NAMES = 5  # of nodes, listed for one op


def check_model(model: onnx_ir.Model) -> None:
    """Also puts the nodes in an order in which they can run."""
    opsets = model.opset_imports
    if "ai.onnx" in opsets:
        opsets[""] = opsets.pop("ai.onnx")
    checker = _Checker(model)
    if checker.visit(model.graph, opsets, 0) > MOST_NODES:
        raise ModelError(f"with its functions written out it has more than {MOST_NODES} nodes")
    if checker.unsupported:
        listed = [
            f"{op} (node{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMES])}"
            f"{f' and {len(names) - _MOST_NAMES} more' * (len(names) > _MOST_NAMES)})"
            for op, names in checker.unsupported.items()
        ]
        raise UnsupportedError(f"the model has unsupported ops: {'; '.join(listed)}")


class _Checker:
    def __init__(self, model: onnx_ir.Model) -> None:
        self.unsupported: dict[str, list[str]] = defaultdict(list)
        self._functions = model.functions
        self._counts: dict[onnx_ir.Function, int] = {}
        self._open: list[onnx_ir.Graph] = []

    def visit(self, graph: onnx_ir.Graph, opsets: Mapping[str, int], depth: int) -> int:
        """Gives the number of nodes that running the graph once converts."""
        if depth > MOST_NESTING:
            raise ModelError(f"subgraphs and functions are nested more than {MOST_NESTING} deep")
        if not self._open:
            _sort(graph)
        self._open.append(graph)
        count = 0
        for node in graph:
            for value in node.inputs:
                self._check_defined(value, node)
            count += 1 + sum(self.visit(inner, opsets, depth + 1) for inner in subgraphs(node))
            if function := self._functions.get(node.op_identifier()):
                count += self._visit_function(function, opsets, depth + 1)
            else:
                self._check_op(node, opsets)
        for value in graph.outputs:
            self._check_defined(value, None)
        self._open.pop()
        return count

    def _visit_function(
        self, function: onnx_ir.Function, opsets: Mapping[str, int], depth: int
    ) -> int:
        if function not in self._counts:
            outer, self._open = self._open, []
            self._counts[function] = self.visit(
                function.graph, {**opsets, **function.opset_imports}, depth
            )
            self._open = outer
        return self._counts[function]

    def _check_defined(self, value: onnx_ir.Value | None, user: onnx_ir.Node | None) -> None:
        if value is None or value.producer() or value.is_graph_input() or value.is_initializer():
            return
        reader = f"{title_of(user)} reads" if user else "an output is"
        raise ModelError(f"{reader} {quoted(value.name)}, which nothing defines")

    def _check_op(self, node: onnx_ir.Node, opsets: Mapping[str, int]) -> None:
        opset = opsets.get(node.domain)
        if not node.domain and not opset:
            raise ModelError("it does not say which opset it uses")
        schema = None if opset is None else schema_of(node.domain, node.op_type, opset)
        if not node.domain and opset:
            _check_opset(node, opset, schema)
        is_converted = (
            key_of(node) in CONVERTERS and opset is not None and bool(schema or node.domain)
        )
        if not (is_converted or has_body(schema)):
            self.unsupported[op_name(node)].append(node_name(node))
        elif schema:
            _check_signature(node, schema)


def _check_opset(node: onnx_ir.Node, opset: int, schema: OpSchema | None) -> None:
    cause = (
        f"the model uses opset {opset}, and opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported"
    )
    if opset > NEWEST_OPSET:
        raise UnsupportedError(f"{cause}; a newer onnx package may know it")
    if opset < OLDEST_OPSET:
        # An op that has not changed since is as good as in a supported opset.
        later = schema_of("", node.op_type, OLDEST_OPSET)
        if not schema or not later or schema.since_version != later.since_version:
            raise UnsupportedError(f"{cause}; upgrade it with onnx.version_converter")


def _sort(graph: onnx_ir.Graph) -> None:
    try:
        graph.sort()
    except ValueError:
        raise ModelError("its graph has a cycle") from None


def _check_signature(node: onnx_ir.Node, schema: OpSchema) -> None:
    def refuse(cause: str) -> ModelError:
        return ModelError(f"{title_of(node)} {cause}")

    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        bound = (
            f"at least {schema.min_input}"
            if len(node.inputs) < schema.min_input
            else f"at most {schema.max_input}"
        )
        raise refuse(f"has {len(node.inputs)} inputs, but takes {bound}")
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in node.attributes.items():
        if name not in declared:
            raise refuse(f"has the attribute {quoted(name)}, which the op lacks in this opset")
        if int(attribute.type) != int(declared[name].type) and name != "sparse_value":
            raise refuse(
                f"has {name} of type {attribute.type.name}, not {declared[name].type.name}"
            )
    for name, expected in declared.items():
        if expected.required and name not in node.attributes:
            raise refuse(f"lacks its attribute {name}")
