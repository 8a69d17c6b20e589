"""Checks that a program is well formed. A failure here is a fault in whatever built it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from proa.ir._control import CONTROL_FLOW, STACK_OPS, is_stack, stack_dtype
from proa.ir._descriptor import BaseDescriptor
from proa.ir._op_info import OPS
from proa.ir._program import Block, OpDesc, Program, TensorType, Value
from proa.ir._sizes import fresh_symbol, may_equal
from proa.rules.dtypes import bool_, int64
from proa.rules.types import Type

_BLOCK_COUNTS = {"call": 1, "cond": 2, "while": 1}


class VerificationError(RuntimeError):
    """A program breaks a rule of the IR."""


def verify(program: Program) -> None:
    visible = _verify_block(program, program.constants)
    for constant, tensor in program.constants.items():
        if (tuple(tensor.shape), tensor.dtype) != constant.type:
            raise VerificationError(
                f"the constant {constant} holds a {tensor.dtype} tensor of {tuple(tensor.shape)}"
            )
    inputs = set(program.inputs)
    for target, value in program.write_backs.items():
        if target not in inputs:
            raise VerificationError(f"the target {target} of a write-back is not an input")
        _check_defined([value], visible, "written-back value")
        _check_types([value], [target.type], "written-back value")


def _verify_block(block: Block, constants: Iterable[Value] = ()) -> set[Value]:
    visible: set[Value] = set()
    _define([*block.inputs, *constants], None, visible)
    for position, op in enumerate(block.ops):
        try:
            _check_defined(op.inputs, visible, "input")
            _verify_op(op)
            _define(op.outputs, op, visible)
        except VerificationError as error:
            place = f"\n  at {op.source}" if op.source else ""
            raise VerificationError(f"op {position} ({op.type}): {error}{place}") from None
    _check_defined(block.outputs, visible, "output")
    return visible


def _define(values: Iterable[Value], producer: OpDesc | None, visible: set[Value]) -> None:
    for value in values:
        if value in visible or value.number is not None:
            raise VerificationError(f"{value} is defined twice")
        if value.producer is not producer:
            raise VerificationError(f"{value} has the producer {value.producer}, not {producer}")
        if value.weak and (producer is not None or value.shape):
            raise VerificationError(f"{value} is weak, which only a number or a 0-d input may be")
        visible.add(value)


def _check_defined(values: Iterable[Value | None], visible: set[Value], role: str) -> None:
    for position, value in enumerate(values):
        if value is not None and value.number is None and value not in visible:
            raise VerificationError(f"{role} {position}, {value}, is not defined before its use")


def _check_types(values: Sequence[Value], expected: Sequence[TensorType], role: str) -> None:
    if len(values) != len(expected):
        raise VerificationError(f"there must be {len(expected)} {role}s, not {len(values)}")
    for position, (value, (shape, dtype)) in enumerate(zip(values, expected, strict=True)):
        if value.dtype is not dtype or not may_equal(value.shape, shape):
            raise VerificationError(
                f"{role} {position} is {value}, but must be {Value(shape, dtype)}"
            )


def _verify_op(op: OpDesc) -> None:
    if op.descriptor.op_type != op.type:
        raise VerificationError(f"its descriptor is a {type(op.descriptor).__name__}")
    if len(op.blocks) != _BLOCK_COUNTS.get(op.type, 0):
        raise VerificationError(f"it holds {len(op.blocks)} blocks")
    if op.type == "grad":
        _verify_grad(op)
    elif op.type == "call":
        _verify_call(op)
    elif op.type in CONTROL_FLOW:
        _verify_control_flow(op)
    elif op.type in STACK_OPS:
        _verify_stack_op(op)
    elif op.type == "size_from":
        _check_types(op.operands, [TensorType((), int64)], "input")
        _check_types(op.outputs, [TensorType((fresh_symbol(), 0), bool_)], "output")
    elif op.type == "collective":
        token, (shape, dtype) = TensorType((), int64), op.operands[-1].type
        result = TensorType(op.descriptor.action.result_shape(shape), dtype)
        _check_types(op.operands[:-1], [token], "token")
        _check_types(op.outputs, [token, result], "output")
    elif op.type == "custom_gradient":
        _check_types(op.outputs, [x.type for x in op.operands[: op.descriptor.results]], "output")
    elif op.type in OPS:
        _check_types(op.outputs, _inferred_types(op), "output")
    else:
        raise VerificationError("no rule describes it")


def _verify_grad(op: OpDesc) -> None:
    count, inputs = op.descriptor.outputs, op.operands
    if len(inputs) != len(op.inputs) or len(inputs) < 2 * count:
        raise VerificationError(f"it needs {count} values, a cotangent for each, and the targets")
    values, cotangents, targets = inputs[:count], inputs[count : 2 * count], inputs[2 * count :]
    for value in [*values, *targets]:
        if not value.dtype.is_floating_point:
            raise VerificationError(f"{value} is not floating point")
    for value, cotangent in zip(values, cotangents, strict=True):
        if cotangent.number is None and not may_equal(cotangent.shape, value.shape):
            raise VerificationError(f"the cotangent of {value} is {cotangent}")
    _check_types(op.outputs, [target.type for target in targets], "output")


def _verify_call(op: OpDesc) -> None:
    (block,) = op.blocks
    _verify_block(block)
    _check_types(op.operands, [value.type for value in block.inputs], "input")
    _check_types(op.outputs, [value.type for value in block.outputs], "output")


def _verify_control_flow(op: OpDesc) -> None:
    flag = [TensorType((), bool_)]
    _check_types(op.operands[:1], flag, "predicate")
    types = [value.type for value in op.outputs]
    for block in op.blocks:
        _verify_block(block)
        _check_types(op.operands[1:], [value.type for value in block.inputs], "operand")
        _check_types(block.outputs, flag + types if op.type == "while" else types, "result")
        if op.type == "while":
            _check_types(block.inputs[: len(types)], types, "carried value")


def _verify_stack_op(op: OpDesc) -> None:
    stacks = [*(op.operands if op.type == "stack_sum" else op.operands[:1]), *op.outputs[:1]]
    entries = [value for value in (*op.operands, *op.outputs) if value not in stacks]
    if not stacks or not is_stack(stacks[0]) or len(entries) != (op.type != "stack_sum"):
        raise VerificationError(f"it cannot make {op.outputs} from {op.inputs}")
    _check_types(stacks, [stacks[0].type] * len(stacks), "stack")
    if entries and stack_dtype(entries[0]) is not stacks[0].dtype:
        raise VerificationError(f"a {stacks[0].dtype.name} cannot hold {entries[0]}")


def _inferred_types(op: OpDesc) -> Sequence[TensorType]:
    info = OPS[op.type]
    expected = [type_ for _, type_ in info.arguments if type_.is_input]
    if expected == [Type.TENSORS]:
        expected *= len(op.inputs)
    if len(op.inputs) != len(expected):
        raise VerificationError(f"there must be {len(expected)} inputs, not {len(op.inputs)}")
    for position, (value, type_) in enumerate(zip(op.inputs, expected, strict=True)):
        if value is None and type_ is not Type.OPTIONAL:
            raise VerificationError(f"input {position} is missing")
    try:
        _, types = info.infer(*info.bind(op.inputs, op.descriptor))
    except (ValueError, TypeError, IndexError) as error:
        raise VerificationError(str(error)) from None
    if not takes_default_dtype(op.operands, op.descriptor):
        return types
    return [
        TensorType(shape, output.dtype)
        if dtype.is_floating_point and output.dtype.is_floating_point
        else TensorType(shape, dtype)
        for (shape, dtype), output in zip(types, op.outputs, strict=False)
    ]


def takes_default_dtype(operands: Iterable[Value], descriptor: BaseDescriptor) -> bool:
    """Whether a float result may have come from a default dtype, which can have changed since."""
    return "dtype" not in descriptor.fields and not any(
        value.dtype.is_floating_point and not value.weak for value in operands
    )
