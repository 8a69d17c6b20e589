"""The types of the formula language."""

from enum import Enum


class Type(Enum):
    """Each value is the spelling in a rule's `args`."""

    TENSOR = "Tensor"
    OPTIONAL = "Tensor?"
    MASK = "Mask"  # a bool tensor, which takes no part in promotion
    TENSORS = "Tensor[]"
    INT = "int"
    DIMS = "int[]"
    FLOAT = "float"
    BOOL = "bool"
    STR = "str"
    DTYPE = "DType"
    SCALAR = "Scalar"
    TENSOR_TYPE = "TensorType"
    NONE = "None"

    @property
    def is_tensor(self) -> bool:
        return self in (Type.TENSOR, Type.OPTIONAL, Type.MASK)

    @property
    def is_input(self) -> bool:
        """Whether an argument of this type is data, as opposed to a parameter of the op."""
        return self.is_tensor or self is Type.TENSORS


def wants(key: str) -> str:
    """The flag that tells a shared `backward` formula whether the gradient of `key` is needed."""
    return f"wants_{key}"
