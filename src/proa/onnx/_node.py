"""A node as its converter sees it, and the table of converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import onnx_ir

from proa import _C_ops as ops
from proa._C import Tensor
from proa.onnx._errors import UnsupportedError
from proa.onnx._evaluation import demanded, origins, partly_known, peeked, recorded
from proa.onnx._limits import MOST_COMPUTED_SIZES
from proa.onnx._values import Array, Item, Known, as_int, as_tensor
from proa.rules.dtypes import DType

if TYPE_CHECKING:
    from proa.onnx._interpreter import Frame

F = TypeVar("F", bound=Callable[["Node"], Any])

_MOST_SIZES = 32  # in an input that looks like a shape, a count or a list of pads


class Converter(NamedTuple):
    convert: Callable[[Node], Any]
    fixed: tuple[int, ...]
    buffers: tuple[int, ...]


CONVERTERS: dict[str, Converter] = {}


def converter(
    *op_types: str, fixed: tuple[int, ...] = (), buffers: tuple[int, ...] = ()
) -> Callable[[F], F]:
    """Registers a function that gives a node's output, or a tuple of its outputs.

    An op of another domain is named "domain.Op". In a Module, an initializer that is given at one
    of the `fixed` positions stays a constant, and at one of the `buffers` becomes a buffer.
    """

    def register(function: F) -> F:
        CONVERTERS.update(dict.fromkeys(op_types, Converter(function, fixed, buffers)))
        return function

    return register


class Node:
    """Inputs are asked for by position. Sizes in shapes may be symbolic."""

    def __init__(
        self, frame: Frame, node: onnx_ir.Node, attributes: Mapping[str, Any], inputs: list[Item]
    ) -> None:
        self.frame = frame
        self.op_type = node.op_type
        self.opset = frame.opsets[node.domain]
        self.inputs = inputs
        self.output_count = len(node.outputs)
        self._node = node
        self._attributes = attributes

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute as given, else its default in the model's opset, else `default`."""
        return self._attributes.get(name, default)

    def has(self, position: int) -> bool:
        return self.item(position) is not None

    def wants(self, position: int) -> bool:
        """Whether the node has this optional output."""
        return position < self.output_count and bool(self._node.outputs[position].name)

    def item(self, position: int) -> Item:
        return self.inputs[position] if position < len(self.inputs) else None

    def _given(self, position: int) -> Tensor | Known:
        item = self.item(position)
        if not isinstance(item, Tensor | Known):
            found = "missing" if item is None else "a sequence"
            raise TypeError(f"input {position} must be a tensor, but is {found}")
        return item

    def tensor(self, position: int) -> Tensor:
        return as_tensor(self._given(position))

    def optional(self, position: int) -> Tensor | None:
        return self.tensor(position) if self.has(position) else None

    def tensors(self) -> list[Tensor]:
        return [self.tensor(position) for position in range(len(self.inputs))]

    def shape(self, position: int) -> tuple[int, ...]:
        return tuple(self._given(position).shape)

    def dtype(self, position: int) -> DType:
        return self._given(position).dtype

    def known(self, position: int) -> Array | None:
        """The elements, if the input is a constant. A parameter of a Module is none."""
        return peeked(self.item(position))

    def operand(self, position: int) -> Tensor | float:
        """A Python number for a 0-d constant, and otherwise the tensor."""
        item = self._given(position)
        if isinstance(item, Known) and not item.shape and not item.is_symbolic:
            number: float = item.array.item()
            return float(number) if item.dtype.is_floating_point else number
        return as_tensor(item)

    def array(self, position: int) -> Array:
        """The elements. A network specialises on whatever inputs and sizes they follow from."""
        return demanded(self._given(position), f"input {position}")

    def ints(self, position: int, attribute: str = "") -> list[int] | None:
        """An input's elements, or the `attribute` that older opsets had instead, or None."""
        if self.has(position):
            return [int(x) for x in self.array(position).flat]
        given = self.attr(attribute)
        return None if given is None else list(given)

    def numbers(self, position: int) -> list[Any]:
        """An integer input as ints, symbolic sizes and, where data decides them, 0-d tensors."""
        return self._numbers_in(self._given(position), f"input {position}")

    def number(self, position: int) -> Any:
        """As `numbers`, of an input that has one element."""
        if len(found := self.numbers(position)) != 1:
            raise ValueError(f"input {position} must have one element, but has {len(found)}")
        return found[0]

    def derived_size(self, count: Tensor) -> int:
        """As `sizes`, of one that the converter has computed."""
        return as_size(self._numbers_in(count, "the size")[0])

    def _numbers_in(self, item: Tensor | Known, what: str) -> list[Any]:
        if isinstance(item, Known) and item.is_symbolic:
            return [as_int(x) for x in item.array.flat]
        if isinstance(item, Tensor) and item._symbol and self._follows_data(item):
            if (count := int(math.prod(item.shape))) > MOST_COMPUTED_SIZES:
                raise ValueError(f"{what} has {count} sizes; the limit is {MOST_COMPUTED_SIZES}")
            flat = ops.reshape(item, (count,))
            known = partly_known(*recorded(flat))
            return [flat[i] if x is None else as_int(x) for i, x in enumerate(known)]
        return [int(x) for x in demanded(item, what).flat]

    def _follows_data(self, tensor: Tensor) -> bool:
        """Or else it is a constant, or comes from inputs that are themselves settings."""
        found = origins(*recorded(tensor))
        if found.symbols or not found.is_small:
            return True
        return not all(
            value in self.frame.session.settings
            and value.ndim <= 1
            and sum(value.shape) <= _MOST_SIZES
            for value in found.inputs
        )

    def sizes(self, position: int) -> list[int]:
        """An input that holds sizes, each an int or symbolic."""
        return [as_size(number) for number in self.numbers(position)]

    def axis(self, axis: int, ndim: int | None = None) -> int:
        """Counted from the start, of the first input's dimensions unless `ndim` is given."""
        ndim = len(self.shape(0)) if ndim is None else ndim
        if not -ndim <= axis < ndim:
            raise IndexError(f"axis {axis} is out of range for {ndim} dimensions")
        return axis % ndim

    def run(self, graph: onnx_ir.Graph, inputs: Sequence[Item]) -> list[Item]:
        """The outputs of one of the node's subgraphs."""
        return self.frame.nested().run(graph, inputs)

    def expand(self) -> tuple[Item, ...]:
        """The outputs, by the function body that ONNX gives for the op."""
        return self.frame.call(self._node, self.inputs)

    def update_buffer(self, position: int, value: Tensor) -> None:
        """Overwrites the input, if it is a Module's buffer."""
        item = self.item(position)
        if any(item is weight for weight in self.frame.session.weights.values()):
            self.tensor(position).copy_(value.detach())

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{what} is not supported")


def as_size(number: Any) -> int:
    """Makes a symbolic size of a recorded 0-d tensor."""
    sizes: Any = (number, 0)
    size: int = ops.full(sizes, 0, number.dtype).shape[0] if isinstance(number, Tensor) else number
    return size
