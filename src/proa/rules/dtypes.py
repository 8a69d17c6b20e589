"""Element types, in the order of the C++ `DType`."""

from __future__ import annotations

from functools import total_ordering


@total_ordering
class DType:
    """The type of a tensor's elements. There is one instance of each."""

    __slots__ = ("_code", "_name", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, code: int, name: str, itemsize: int) -> None:
        self._code = code
        self._name = name
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_signed = name not in ("bool", "uint8")

    @property
    def name(self) -> str:
        return self._name

    @property
    def is_complex(self) -> bool:
        return False

    def __lt__(self, other: DType) -> bool:
        return self._code < other._code

    def __repr__(self) -> str:
        return f"proa.{self._name}"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return by_name, (self._name,)


bool_ = DType(0, "bool", 1)
uint8 = DType(1, "uint8", 1)
int8 = DType(2, "int8", 1)
int16 = DType(3, "int16", 2)
int32 = DType(4, "int32", 4)
int64 = DType(5, "int64", 8)
float16 = DType(6, "float16", 2)
bfloat16 = DType(7, "bfloat16", 2)
float32 = DType(8, "float32", 4)
float64 = DType(9, "float64", 8)

ALL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_BY_NAME = {dtype.name: dtype for dtype in ALL}


def by_name(name: str) -> DType:
    return _BY_NAME[name]


def is_float(dtype: DType) -> bool:
    return dtype.is_floating_point


def compute_dtype(dtype: DType) -> DType:
    """The 16-bit floats are only stored; arithmetic on them is done in float32."""
    return float32 if dtype is float16 or dtype is bfloat16 else dtype
