"""The ops that no rule describes because the runtime itself carries them out.

They choose what runs next, keep a loop's history, talk to other ranks, or turn a number into a
size. A size that only a run can tell is a fresh symbol, defined by the first such op that has it in
an output's shape.
"""

from __future__ import annotations

from proa.distributed._collective import Collective
from proa.ir._builder import emit
from proa.ir._descriptor import BaseDescriptor
from proa.ir._program import OpDesc, TensorType, Value
from proa.ir._sizes import SymbolicSize, fresh_symbol
from proa.rules.dtypes import DType, bool_

# A stack is a 0-d value of one of these. Gradients pass through the first, as through a float.
FLOAT_STACK = DType(-1, "float_stack", 0)
INT_STACK = DType(-2, "int_stack", 0)


class CondDescriptor(BaseDescriptor):
    """The first input, a 0-d bool, picks the first block or the second, which gets the others."""

    __slots__ = ()
    op_type = "cond"


class WhileDescriptor(BaseDescriptor):
    """The inputs are a 0-d bool, the start of each output, and values that stay as they are.

    The block runs while the bool holds. It takes the other inputs, and gives the next bool and the
    next of each output. A fresh symbol in a carried value's shape is bound anew by each iteration.
    """

    __slots__ = ()
    op_type = "while"


class PushDescriptor(BaseDescriptor):
    """From a stack and a value, the stack with that value on top."""

    __slots__ = ()
    op_type = "push"


class PopDescriptor(BaseDescriptor):
    """From a stack, the rest of it and its top. Below the bottom of a stack lie zeros."""

    __slots__ = ()
    op_type = "pop"


class StackSumDescriptor(BaseDescriptor):
    """Adds up any number of stacks, entry by entry from the top. The sum of none is empty."""

    __slots__ = ()
    op_type = "stack_sum"


class SizeFromDescriptor(BaseDescriptor):
    """From a 0-d int64 n, an empty tensor of shape (n, 0), which defines a fresh symbol."""

    __slots__ = ()
    op_type = "size_from"


class CollectiveDescriptor(BaseDescriptor):
    """From a token and a tensor, the next token and what `action` makes of the ranks' tensors.

    The last token is written back, so no collective is dropped, merged or moved past another.
    """

    __slots__ = fields = ("action",)
    op_type = "collective"
    action: Collective

    def __init__(self, action: Collective) -> None:
        self._freeze(action)


CONTROL_FLOW = frozenset(("cond", "while"))
STACK_OPS = frozenset(("push", "pop", "stack_sum"))
RUNTIME_OPS = CONTROL_FLOW | STACK_OPS | {"size_from", "collective"}


def is_stack(value: Value | TensorType) -> bool:
    return value.dtype is FLOAT_STACK or value.dtype is INT_STACK


def stack_dtype(entry: Value) -> DType:
    return FLOAT_STACK if entry.dtype.is_floating_point else INT_STACK


def push(stack: Value, entry: Value) -> Value:
    return emit((stack, entry), PushDescriptor(), [stack.type])[0]


def pop(stack: Value, entry: TensorType) -> tuple[Value, ...]:
    return emit((stack,), PopDescriptor(), [stack.type, entry])


def stack_sum(dtype: DType, *stacks: Value) -> Value:
    return emit(stacks, StackSumDescriptor(), [TensorType((), dtype)])[0]


def collective(token: Value, tensor: Value, action: Collective) -> tuple[Value, ...]:
    result = TensorType(action.result_shape(tensor.shape), tensor.dtype)
    return emit((token, tensor), CollectiveDescriptor(action), [token.type, result])


def communicates(op: OpDesc) -> bool:
    inner = (part for block in op.blocks for part in block.ops)
    return op.type == "collective" or any(map(communicates, inner))


def size_from(count: Value) -> SymbolicSize:
    """A size that equals `count`, a 0-d int64. A negative count is an error when the op runs."""
    size = fresh_symbol()
    emit((count,), SizeFromDescriptor(), [TensorType((size, 0), bool_)])
    return size
