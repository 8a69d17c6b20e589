"""Traces Python to Python: a module becomes a graph of calls, to edit and to print as code."""

from proa.fx import passes
from proa.fx._graph import Graph
from proa.fx._graph_module import GraphModule
from proa.fx._interpreter import Interpreter, Transformer
from proa.fx._node import Node, map_aggregate, map_arg
from proa.fx._patterns import Match, replace_pattern
from proa.fx._proxy import GraphAppendingTracer, Proxy, TraceError
from proa.fx._tracer import PH, Tracer, symbolic_trace
from proa.fx._wrapping import wrap

__all__ = [
    "PH",
    "Graph",
    "GraphAppendingTracer",
    "GraphModule",
    "Interpreter",
    "Match",
    "Node",
    "Proxy",
    "TraceError",
    "Tracer",
    "Transformer",
    "map_aggregate",
    "map_arg",
    "passes",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]
