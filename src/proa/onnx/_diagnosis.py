"""Words the failure of a converter that tripped over an invalid node."""

from __future__ import annotations

import dis
from collections.abc import Sequence

import onnx
import onnx_ir
from onnx_ir import serde

from proa._C import Tensor
from proa.onnx._schemas import ONNX_ERRORS, complaint_in, schema_of, type_of
from proa.onnx._values import Item, Known, type_name

_BULKY = ("TENSOR", "SPARSE", "GRAPH")


def cause_of(error: Exception, node: onnx_ir.Node, opset: int, inputs: Sequence[Item]) -> str:
    """Converters take ranks for granted, so ONNX is asked which of its rules is broken."""
    if _was_meant(error):
        return str(error)
    given = ", ".join(
        f"{type_name(x)}{list(x.shape)}" if isinstance(x, Tensor | Known) else _other(x)
        for x in inputs
    )
    return f"{_broken_rule(node, opset, inputs) or error} (its inputs are {given or 'none'})"


def _other(item: Item) -> str:
    return "absent" if item is None else "a sequence"


def _was_meant(error: Exception) -> bool:
    """Whether it is of one of Proa's own classes, or comes from a `raise`."""
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    if place is None or type(error).__module__ != "builtins":
        return True
    return dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"


def _broken_rule(node: onnx_ir.Node, opset: int, inputs: Sequence[Item]) -> str | None:
    schema = schema_of(node.domain, node.op_type, opset)
    # The node's tensors and graphs are no longer in the form that ONNX reads.
    if schema is None or any(x.type.name.startswith(_BULKY) for x in node.attributes.values()):
        return None
    try:
        proto = serde.serialize_node(node)
        types = {name: type_of(x) for name, x in zip(proto.input, inputs, strict=False) if name}
        onnx.shape_inference.infer_node_outputs(schema, proto, types)
    except ONNX_ERRORS as refusal:
        return complaint_in(refusal)
    except (serde.SerdeError, ValueError, RuntimeError):
        pass
    return None
