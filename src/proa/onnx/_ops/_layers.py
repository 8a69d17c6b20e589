"""What the converters of layers share: windows over an image, and values kept between runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from proa import _C_ops as ops
from proa._C import Tensor
from proa.functions._arguments import surely_differ
from proa.onnx._errors import quoted
from proa.onnx._node import Node
from proa.onnx._values import Known

T = TypeVar("T")
Sizes = tuple[int, ...]

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Window(NamedTuple):
    """In the order that the rules take. `padding` has the near sides and then the far ones."""

    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.kernel[axis] - 1) + 1

    def sides(self, axis: int) -> int:
        return self.padding[axis] + self.padding[axis + len(self.kernel)]

    def counts(self, image: Sequence[int]) -> Sizes:
        """The number of places that the window takes along each axis."""
        return tuple(
            (size + self.sides(axis) - self.span(axis)) // self.stride[axis] + 1
            for axis, size in enumerate(image)
        )

    def with_totals(self, totals: Sequence[int], odd_goes_far: bool) -> Window:
        """Shares out the padding of each axis between its sides."""
        less = tuple(total // 2 for total in totals)
        more = tuple(total - total // 2 for total in totals)
        return self._replace(padding=less + more if odd_goes_far else more + less)


def choice(node: Node, name: str, options: Collection[str], default: str = "") -> str:
    given: str = node.attr(name, default)
    if given not in options:
        raise ValueError(f"{name} is {quoted(given)}, which is none of {', '.join(options)}")
    return given


def amounts(node: Node, name: str, count: int, least: int) -> Sizes:
    """An attribute with `count` numbers, which default to the `least` that they may be."""
    given = tuple(node.attr(name) or [least] * count)
    if len(given) != count or any(amount < least for amount in given):
        raise ValueError(f"{name} must be {count} numbers of at least {least}, but is {given}")
    return given


def stated_window(node: Node, image: Sequence[int], kernel: Sequence[int] | None = None) -> Window:
    """The window as the attributes state it, before any `auto_pad`. `kernel` is the weight's."""
    rank, stated = len(image), node.attr("kernel_shape")
    if rank == 0:
        raise ValueError(f"input {node.shape(0)} needs a batch, channels and an image")
    if kernel is None:
        kernel = amounts(node, "kernel_shape", rank, 1)
    elif len(kernel) != rank:
        raise ValueError(f"a kernel of {tuple(kernel)} does not suit an image of {tuple(image)}")
    elif stated and surely_differ(stated, kernel):
        raise ValueError(f"kernel_shape is {tuple(stated)}, but the weight's is {tuple(kernel)}")
    padding = amounts(node, "pads", 2 * rank, 0)
    if (mode := choice(node, "auto_pad", AUTO_PADS, "NOTSET")) != "NOTSET" and any(padding):
        raise ValueError(f"pads {padding} cannot go with auto_pad {mode}")
    stride, dilation = (amounts(node, name, rank, 1) for name in ("strides", "dilations"))
    return Window(tuple(kernel), stride, padding, dilation)


def sliding_window(node: Node, kernel: Sequence[int] | None = None) -> Window:
    """The window of a convolution or a pool over input 0."""
    image = tuned_image(node)
    window, mode = stated_window(node, image, kernel), node.attr("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return window
    totals = []
    for axis, (size, stride) in enumerate(zip(image, window.stride, strict=True)):
        span = window.span(axis)
        total = span - 1 - (size - 1) % stride if span > 1 else 0
        totals.append(total if span >= stride else max(total, 0))
    return window.with_totals(totals, mode == "SAME_UPPER")


def tuned_image(node: Node) -> Sizes:
    """The image axes of input 0, of which the kernels take up to three."""
    image = node.shape(0)[2:]
    if len(image) > 3:
        node.unsupported(f"an image of {len(image)} dimensions")
    return image


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return ops.reshape(vector, (vector.shape[0], *[1] * (rank - 1 - axis)))


def check_rank(node: Node, position: int, name: str, rank: int) -> None:
    if len(shape := node.shape(position)) != rank:
        raise ValueError(f"{name} must have {rank} dimensions, but has shape {shape}")


def check_shape(node: Node, position: int, name: str, shape: Sequence[int]) -> None:
    """Passes if the input is left out."""
    if node.has(position) and surely_differ(node.shape(position), shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, but has {node.shape(position)}")


def are_constant(node: Node, *positions: int) -> bool:
    """Whether each of these inputs is known at import, or left out."""
    items = map(node.item, positions)
    return all(item is None or (isinstance(item, Known) and not item.is_symbolic) for item in items)


def kept(node: Node, positions: Sequence[int], make: Callable[[], T]) -> T:
    """Makes something of the constants at `positions` once, however often the node is converted."""
    # In a function, one node stands for many: each call has its own inputs and attributes.
    sources = [node._attributes, *map(node.item, positions)]
    store = node._node.meta
    if "kept" not in store or store["kept"][0] != sources:
        store["kept"] = (sources, make())
    made: T = store["kept"][1]
    return made
