"""Small questions about the nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir

from proa.onnx._errors import quoted
from proa.onnx._values import Known


def key_of(node: onnx_ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def op_name(node: onnx_ir.Node) -> str:
    return quoted(key_of(node))[1:-1]


def node_name(node: onnx_ir.Node) -> str:
    """A node without a name goes by that of its first output."""
    return quoted(node.name or next((value.name for value in node.outputs if value.name), ""))


def title_of(node: onnx_ir.Node) -> str:
    return f"{op_name(node)} node {node_name(node)}"


def subgraphs(node: onnx_ir.Node) -> Iterator[onnx_ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type is onnx_ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.value


def graphs_in(graph: onnx_ir.Graph) -> Iterator[onnx_ir.Graph]:
    """The graph, and those nested in it."""
    yield graph
    for node in graph:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def initial(value: onnx_ir.Value) -> Known:
    """An initializer's elements."""
    assert value.const_value is not None
    known: Known = value.const_value.meta["known"]
    return known
