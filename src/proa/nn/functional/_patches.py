"""Moving an image's elements between its area and its channels."""

from __future__ import annotations

from collections.abc import Sequence

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa.functions import index_add, index_select
from proa.functions._arguments import surely_differ
from proa.functions._calls import library_function
from proa.nn._arguments import IntPerAxis, one_for_each
from proa.nn.functional._padding import pad


@library_function
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    r = upscale_factor
    *batch, channels, height, width = _image_shape(input, r)
    _check_divides(channels, r * r, input)
    blocks = input.reshape(*batch, channels // (r * r), r, r, height, width)
    order = (*range(len(batch)), -5, -2, -4, -1, -3)
    return ops.clone(blocks.permute(order)).view(*blocks.shape[:-4], height * r, width * r)


@library_function
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """From (..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    r = downscale_factor
    *batch, channels, height, width = _image_shape(input, r)
    _check_divides(height, r, input)
    _check_divides(width, r, input)
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r)
    order = (*range(len(batch)), -5, -3, -1, -4, -2)
    return ops.clone(blocks.permute(order)).view(*batch, channels * r * r, height // r, width // r)


def _image_shape(input: Tensor, factor: int) -> tuple[int, ...]:
    if input.ndim < 3:
        raise ShapeError(f"input {tuple(input.shape)} needs channels, a height and a width")
    if factor < 1:
        raise ValueError(f"the factor must be positive, but is {factor}")
    return tuple(input.shape)


def _check_divides(size: int, divisor: int, input: Tensor) -> None:
    if surely_differ([size % divisor], [0]):
        raise ShapeError(f"the {size} of input {tuple(input.shape)} is no multiple of {divisor}")


class _Patches:
    """Where the patches of an image lie, once it is padded and flattened."""

    def __init__(
        self,
        image: Sequence[int],
        kernel_size: IntPerAxis,
        dilation: IntPerAxis,
        padding: IntPerAxis,
        stride: IntPerAxis,
    ) -> None:
        kernel, gaps = one_for_each("kernel_size", kernel_size), one_for_each("dilation", dilation)
        margins, steps = one_for_each("padding", padding), one_for_each("stride", stride)
        if min(*kernel, *gaps, *steps) < 1 or min(margins) < 0:
            raise ValueError(
                f"kernel_size {kernel}, dilation {gaps} and stride {steps} must be positive, "
                f"and padding {margins} not negative"
            )
        self.sides = (margins[1], margins[1], margins[0], margins[0])
        self.padded = [image[i] + 2 * margins[i] for i in range(2)]
        counts = [(self.padded[i] - gaps[i] * (kernel[i] - 1) - 1) // steps[i] + 1 for i in (0, 1)]
        if any(isinstance(count, int) and count < 1 for count in counts):
            raise ShapeError(
                f"a kernel of {kernel} with dilation {gaps} does not fit in {tuple(self.padded)}"
            )
        self.size, self.count = kernel[0] * kernel[1], counts[0] * counts[1]
        rows, columns = (
            (ops.iota(kernel[i]) * gaps[i]).unsqueeze(1) + ops.iota(counts[i]) * steps[i]
            for i in range(2)
        )
        starts = ops.mul(rows, self.padded[1])
        self.places = (starts[:, None, :, None] + columns[None, :, None, :]).flatten()


@library_function
def unfold(
    input: Tensor,
    kernel_size: IntPerAxis,
    dilation: IntPerAxis = 1,
    padding: IntPerAxis = 0,
    stride: IntPerAxis = 1,
) -> Tensor:
    """The sliding patches of ([batch,] C, H, W), as ([batch,] C * patch size, patches)."""
    if input.ndim not in (3, 4):
        raise ShapeError(f"input {tuple(input.shape)} must have 3 or 4 dimensions")
    patches = _Patches(input.shape[-2:], kernel_size, dilation, padding, stride)
    padded = pad(input, patches.sides) if any(patches.sides) else input
    columns = index_select(padded.flatten(-2), -1, patches.places)
    return columns.reshape(*input.shape[:-3], input.shape[-3] * patches.size, patches.count)


@library_function
def fold(
    input: Tensor,
    output_size: IntPerAxis,
    kernel_size: IntPerAxis,
    dilation: IntPerAxis = 1,
    padding: IntPerAxis = 0,
    stride: IntPerAxis = 1,
) -> Tensor:
    """The adjoint of `unfold`: puts the patches back, and sums them where they overlap."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"input {tuple(input.shape)} must have 2 or 3 dimensions")
    image = one_for_each("output_size", output_size)
    patches = _Patches(image, kernel_size, dilation, padding, stride)
    *batch, rows, count = input.shape
    _check_divides(rows, patches.size, input)
    if surely_differ([count], [patches.count]):
        raise ShapeError(f"an image of {image} has {patches.count} patches, but input has {count}")
    planes = (*batch, rows // patches.size)
    blank = ops.full((*planes, patches.padded[0] * patches.padded[1]), 0, input.dtype)
    total = index_add(blank, -1, patches.places, input.reshape(*planes, patches.size * count))
    padded = total.reshape(*planes, *patches.padded)
    return pad(padded, [-side for side in patches.sides]) if any(patches.sides) else padded
