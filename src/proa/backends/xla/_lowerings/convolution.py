"""Convolutions and their two adjoints. Images are held with their channels last."""

from __future__ import annotations

from proa.backends.xla._arrays import Array, full, wrap
from proa.backends.xla._lowerings.products import FULL_PRECISION
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import Window, pad
from proa.backends.xla._scalars import widened
from proa.backends.xla._text import Sizes, integers, pairs
from proa.rules.dtypes import compute_dtype


@lowers("conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d")
def convolution(
    site: Site,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    layout: str,
) -> Array:
    rank = len(stride)
    if 0 in input.shape or 0 in weight.shape:
        result = _planar(full(site.function, 0, compute_dtype(site.dtype), site.shape), layout)
    else:
        window = Window(weight.shape[2:], stride, padding[:rank], padding[rank:], dilation)
        convolve = _transposed if "transpose" in site.op.type else _convolved
        result = convolve(_planar(input, layout), widened(weight), window, groups)
    if bias is not None:
        result = result + widened(bias).reshaped((*bias.shape, *[1] * rank))
    return result if layout[1] == "C" else result.permuted(_channels_last(rank))


@lowers("conv2d_weight_grad", "conv3d_weight_grad")
def weight_grad(
    site: Site,
    input: Array,
    grad_output: Array,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    layout: str,
) -> Array:
    """The images, with their batch as channels, are convolved with the gradient."""
    if 0 in input.shape or 0 in grad_output.shape:
        return full(site.function, 0, site.dtype)
    rank = len(stride)
    images, slopes = (_swapped(_planar(x, layout)) for x in (input, grad_output))
    near, size = padding[:rank], slopes.shape[2:]
    far = tuple(
        (kernel_size[i] - 1) * dilation[i] + (size[i] - 1) * stride[i] + 1 - length - near[i]
        for i, length in enumerate(images.shape[2:])
    )
    window = Window(size, dilation, near, far, stride)
    return _swapped(_convolved(images, slopes, window, 1, batch_groups=groups)).laid_out()


def _transposed(images: Array, weight: Array, window: Window, groups: int) -> Array:
    """A convolution of the images, parted by zeros, with the mirrored kernels."""
    (inputs, outputs, *kernel), rank = weight.shape, len(window.size)
    grouped = weight.reshaped((groups, inputs // groups, outputs, *kernel))
    grouped = grouped.permuted([0, 2, 1, *range(3, rank + 3)])
    kernels = _mirrored(grouped.reshaped((groups * outputs, inputs // groups, *kernel)))
    reach = [d * (k - 1) for k, d in zip(window.size, window.dilation, strict=True)]
    near, far = (tuple(r - p for r, p in zip(reach, side, strict=True)) for side in window[2:4])
    whole = Window(window.size, (1,) * rank, _added(near), _added(far), window.dilation)
    result = _convolved(images, kernels, whole, groups, spacing=window.stride)
    return pad(result, 0, _removed(near), _removed(far))


def _convolved(
    images: Array,
    kernels: Array,
    window: Window,
    groups: int,
    batch_groups: int = 1,
    spacing: Sizes | None = None,
) -> Array:
    rank = len(window.size)
    spacing = spacing or (1,) * rank
    if min(window.near + window.far) < 0:
        images = pad(images, 0, window.near, window.far)
        window = window._replace(near=(0,) * rank, far=(0,) * rank)
    counts = [
        ((length - 1) * apart + near + far - dilation * (size - 1)) // stride + 1
        for length, apart, size, stride, near, far, dilation in zip(
            images.shape[2:], spacing, *window, strict=True
        )
    ]
    shape = (images.shape[0] // batch_groups, kernels.shape[0], *counts)
    order, plane = _channels_last(rank), ", ".join(map(str, range(rank)))
    held = images.function.one(
        "convolution",
        [images.stored(order), kernels.stored([*range(2, rank + 2), 1, 0])],
        (tuple([shape[axis] for axis in order]), images.dtype),
        dimension_numbers=f"#stablehlo.conv<[b, {plane}, f]x[{plane}, i, o]->[b, {plane}, f]>",
        window_strides=integers(window.stride),
        padding=pairs(window.near, window.far),
        lhs_dilation=integers(spacing),
        rhs_dilation=integers(window.dilation),
        feature_group_count=f"{groups} : i64",
        batch_group_count=f"{batch_groups} : i64",
        precision_config=FULL_PRECISION,
    )
    return wrap(images.function, held, shape, order)


def _mirrored(kernels: Array) -> Array:
    plane = tuple([i for i, axis in enumerate(kernels.axes) if axis >= 2])
    held = kernels.function.reverse(kernels.held, plane)
    return kernels.moved(held, kernels.shape, kernels.axes)


def _planar(images: Array, layout: str) -> Array:
    """As (batch, channels, *plane), in the dtype that it is computed in."""
    images, last = widened(images), images.ndim - 1
    return images if layout[1] == "C" else images.permuted([0, last, *range(1, last)])


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank + 2), 1]


def _swapped(array: Array) -> Array:
    return array.permuted([1, 0, *range(2, array.ndim)])


def _added(sides: Sizes) -> Sizes:
    return tuple([max(side, 0) for side in sides])


def _removed(sides: Sizes) -> Sizes:
    return tuple([min(side, 0) for side in sides])
