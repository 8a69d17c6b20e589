"""What the names in PyTorch's pickles mean in Proa."""

from __future__ import annotations

from typing import Any

from proa import _C
from proa._C import Tensor
from proa._size import Size
from proa.nn import Parameter
from proa.rules import dtypes
from proa.serialization._errors import CheckpointError
from proa.serialization._limits import checked_counts, checked_tuple
from proa.serialization._memory import view_of
from proa.serialization._placing import device_or_cpu

STORAGE_NAMES = {
    dtypes.bool_: "BoolStorage",
    dtypes.uint8: "ByteStorage",
    dtypes.int8: "CharStorage",
    dtypes.int16: "ShortStorage",
    dtypes.int32: "IntStorage",
    dtypes.int64: "LongStorage",
    dtypes.float16: "HalfStorage",
    dtypes.bfloat16: "BFloat16Storage",
    dtypes.float32: "FloatStorage",
    dtypes.float64: "DoubleStorage",
}

_LACKED_TENSORS = {
    "torch.ComplexFloatStorage": "a complex tensor",
    "torch.ComplexDoubleStorage": "a complex tensor",
    "torch._utils._rebuild_tensor_v3": "a tensor of a float8 or wide unsigned dtype",
    "torch._utils._rebuild_sparse_tensor": "a sparse tensor",
    "torch._utils._rebuild_nested_tensor": "a nested tensor",
    "torch._utils._rebuild_qtensor": "a quantized tensor",
    "torch._utils._rebuild_meta_tensor_no_storage": "a tensor without values",
}


def check_supported(name: str) -> None:
    if name in _LACKED_TENSORS:
        raise CheckpointError(f"the file holds {_LACKED_TENSORS[name]}, which Proa lacks")


def _tensor(
    block: Tensor,
    offset: int,
    shape: object,
    strides: object,
    requires_grad: bool = False,
    hooks: object = None,
    metadata: object = None,
) -> Tensor:
    if metadata:
        raise CheckpointError("the file holds a lazily negated tensor; save its resolve_neg()")
    block = _C.as_subclass(Tensor, block)  # without attributes, which could hide its methods
    if not block.is_contiguous():
        raise TypeError("a tensor has no storage")
    return _as(Tensor, view_of(block, offset, shape, strides), requires_grad)


def _parameter(data: Tensor, requires_grad: bool, hooks: object, state: Any = None) -> Tensor:
    return _as(Parameter, data, requires_grad, state)


def _from_type(rebuild: Any, kind: type[Tensor], arguments: Any, state: Any) -> Tensor:
    if rebuild is not _tensor:
        raise TypeError("a tensor with attributes is not built as a tensor")
    tensor = _tensor(*checked_tuple(arguments))
    return _as(kind, tensor, tensor.requires_grad, state)


def _as(kind: type[Tensor], data: Tensor, requires_grad: bool, state: Any = None) -> Tensor:
    tensor = _C.as_subclass(kind, data)
    tensor.requires_grad = requires_grad
    if state:
        set_attributes(tensor, state)
    return tensor


def set_attributes(target: object, attributes: object) -> None:
    if not isinstance(attributes, dict):
        raise TypeError(f"the state of a {type(target).__name__} is not a dict")
    vars(target).update(attributes)


FUNCTIONS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch.Size": lambda sizes: Size(checked_counts(sizes)),
    "torch.device": lambda kind, index=None: device_or_cpu(kind),
}
VALUES: dict[str, Any] = {
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.ALL},
    **{f"torch.{name}": dtype for dtype, name in STORAGE_NAMES.items()},
}
