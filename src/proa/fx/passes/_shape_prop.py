"""Runs a graph, and notes what each node gives."""

from __future__ import annotations

from typing import Any, NamedTuple

from proa._C import Tensor
from proa._size import Size
from proa.fx._graph_module import GraphModule
from proa.fx._interpreter import Interpreter
from proa.fx._node import Node, leaves, map_aggregate
from proa.rules.dtypes import DType


class TensorMetadata(NamedTuple):
    shape: Size
    dtype: DType
    requires_grad: bool
    stride: tuple[int, ...]


class ShapeProp(Interpreter):
    """Runs the module, and fills `meta["type"]` and, where there are tensors, `"tensor_meta"`."""

    def __init__(self, gm: GraphModule) -> None:
        super().__init__(gm)

    def propagate(self, *args: Any) -> Any:
        return self.run(*args)

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        n.meta["type"] = type(result)
        if any(isinstance(leaf, Tensor) for leaf in leaves(result)):
            n.meta["tensor_meta"] = map_aggregate(result, _described)
        return result


def _described(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return TensorMetadata(value.shape, value.dtype, value.requires_grad, value.stride())
