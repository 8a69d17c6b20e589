"""Changes to a graph that bring it closer to the model that was exported."""

from __future__ import annotations

import re

import onnx_ir

from proa.onnx._graphs import graphs_in, key_of


def join_log_sum_exp(graph: onnx_ir.Graph) -> None:
    """Log(ReduceSum(Exp(x))) overflows, and near 0 it has no correct digit. One op does better."""
    for inner in graphs_in(graph):
        for log in inner:
            total = _source(log, "Log", "ReduceSum")
            exp = total and _source(total, "ReduceSum", "Exp")
            if not total or not exp:
                continue
            inputs, attributes = [*exp.inputs, *total.inputs[1:]], total.attributes.values()
            joined = onnx_ir.Node("", "ReduceLogSumExp", inputs, attributes, name=log.name)
            onnx_ir.convenience.replace_nodes_and_values(
                inner, log, [log], [joined], log.outputs, joined.outputs
            )


def part_equal_weights(graph: onnx_ir.Graph) -> None:
    """PyTorch stores parameters of equal values once, and names the others with an Identity.

    A parameter that really is shared has one name, and so is not parted.
    """
    for node in graph:
        source = node.inputs[0] if key_of(node) == "Identity" and node.outputs else None
        if source is None or not source.is_initializer():
            continue
        twin = node.outputs[0]
        # Values that the exporter made up have names such as onnx::Conv_7, /block/Add and 42.
        if re.fullmatch(r"(?!\d+$)[\w.]+", twin.name or "") and not twin.is_graph_output():
            own = onnx_ir.Value(name=twin.name, const_value=source.const_value)
            twin.replace_all_uses_with(own)
            graph.remove(node, safe=True)
            graph.initializers.add(own)


def _source(node: onnx_ir.Node, op_type: str, source_type: str) -> onnx_ir.Node | None:
    value = node.inputs[0] if key_of(node) == op_type else None
    source = value.producer() if value is not None else None
    return (
        source if source and key_of(source) == source_type and source.graph is node.graph else None
    )
