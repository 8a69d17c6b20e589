"""What ONNX says of an op in some opset: its attributes' defaults, and its function body."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir
from onnx.defs import OpSchema
from onnx_ir import AttributeType, serde

from proa._C import Tensor
from proa._capture.sizes import SymInt
from proa._errors import DTypeError
from proa.onnx._errors import ModelError, UnsupportedError
from proa.onnx._values import Item, Known, code_of, type_name

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()
ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


@functools.lru_cache(maxsize=4096)
def schema_of(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=4096)
def defaults_of(domain: str, op_type: str, opset: int) -> dict[str, onnx_ir.Attr]:
    schema = schema_of(domain, op_type, opset)
    given = [attribute.default_value for attribute in schema.attributes.values()] if schema else []
    return {proto.name: serde.deserialize_attribute(proto) for proto in given if proto.name}


@functools.lru_cache(maxsize=4096)
def _type_names(domain: str, op_type: str, opset: int, count: int) -> list[str | None]:
    """For each of `count` inputs, the name of the type that it shares with others, such as T."""
    schema = schema_of(domain, op_type, opset)
    declared = schema.inputs if schema else []
    names = [x.type_str if x.is_homogeneous else None for x in declared]
    # A node from one of Proa's own rewrites may have an input that its opset lacks.
    repeats = declared and declared[-1].option == OpSchema.FormalParameterOption.Variadic
    return (names + [names[-1] if repeats else None] * count)[:count]


def check_shared_types(node: onnx_ir.Node, opset: int, inputs: Sequence[Item]) -> None:
    """Proa's ops would promote what ONNX wants of one type."""
    first: dict[str, tuple[int, str]] = {}
    names = _type_names(node.domain, node.op_type, opset, len(inputs))
    for position, (name, item) in enumerate(zip(names, inputs, strict=True)):
        if name is None or not isinstance(item, Tensor | Known):
            continue
        found = type_name(item)
        other, expected = first.setdefault(name, (position, found))
        if found != expected:
            raise DTypeError(
                f"inputs {other} and {position} must have one type, but are {expected} and {found}"
            )


def plain(attribute: onnx_ir.Attr) -> Any:
    """An attribute's value: a number, a str, a Known, a graph, or a list."""
    if attribute.type is AttributeType.TENSOR:
        return attribute.value.meta["known"]
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def body_of(
    node: onnx_ir.Node, opset: int, attributes: Mapping[str, onnx_ir.Attr], inputs: Sequence[Item]
) -> onnx.FunctionProto:
    schema: Any = schema_of(node.domain, node.op_type, opset)
    if not has_body(schema):
        raise UnsupportedError(f"it needs {node.op_type}, which is not supported")
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        return _parsed(schema.get_function_with_opset_version(version))
    proto = onnx.helper.make_node(
        node.op_type,
        [f"x{i}" if item is not None else "" for i, item in enumerate(inputs)],
        [f"y{i}" if value.name else "" for i, value in enumerate(node.outputs)],
    )
    for name, attribute in attributes.items():
        proto.attribute.add().CopyFrom(serde.serialize_attribute(attribute))
        proto.attribute[-1].name = name
    try:
        body = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            proto.SerializeToString(),
            [type_of(item).SerializeToString() for item in inputs],
        )
    except ONNX_ERRORS as error:
        raise ModelError(complaint_in(error)) from None
    function = _parsed(body)
    if not function.node:
        raise ModelError("ONNX defines no result for these attributes and inputs")
    given = {name for inner in function.node for name in inner.output}
    unwanted = [name for name in function.output if name not in given]
    function.node.extend(onnx.helper.make_node("Identity", [""], [name]) for name in unwanted)
    return function


def complaint_in(error: Exception) -> str:
    """The first line of one of the ONNX_ERRORS, without its tag."""
    return re.sub(r"\[\w+Error\] ", "", str(error).partition("\n")[0]).rstrip(". ")[:300]


def _parsed(body: bytes) -> onnx.FunctionProto:
    function = onnx.FunctionProto()
    function.ParseFromString(body)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def type_of(item: Item) -> onnx.TypeProto:
    if isinstance(item, list):
        return onnx.helper.make_sequence_type_proto(type_of(item[0] if item else None))
    if not isinstance(item, Tensor | Known):
        return onnx.TypeProto()
    sizes = [None if isinstance(size, SymInt) else size for size in item.shape]
    return onnx.helper.make_tensor_type_proto(code_of(item.dtype), sizes)
