"""Convolutions and their two adjoints, as products of patches.

Patches are never copied out: the product finds them in the image or, if they reach past its edge,
on a canvas with a margin of zeros. Whatever the layout, an image is seen here as (batch, group,
channel, *pixel), and a weight as (group, output, input, *tap).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from proa.backends.opencl._handles import ClTensorHandle
from proa.backends.opencl._launches import Launch
from proa.backends.opencl._matrices import (
    OUTSIDE,
    Axis,
    Matrices,
    Offsets,
    Product,
    outer_sum,
    steps,
)
from proa.backends.opencl._product import PANEL, ClProductWorkload
from proa.backends.opencl._workload import OneOp, Q, runs
from proa.runtime import (
    ITensorHandle,
    QueueDescriptor,
    TransposeConvolution2dDescriptor,
    TransposeConvolution2dQueueDescriptor,
)


class _Line(NamedTuple):
    """One spatial axis. The response's pixel i reads the image's i*stride + tap*dilation - pad."""

    image: int
    response: int
    taps: int
    stride: int
    pad: int
    dilation: int


class _ConvolutionWorkload(ClProductWorkload[Q]):
    def _see(self, image: ClTensorHandle, weight: ClTensorHandle, response: ClTensorHandle) -> None:
        """Takes the three tensors by their parts in the forward convolution."""
        p = self.parameters
        self._planar = p.layout.startswith("NC")
        self._image, self._response = self._as_image(image), self._as_image(response)
        self._weight = _grouped(weight, 0, p.groups)
        sizes = (x.shape[3:] for x in (self._image, self._response, self._weight))
        self._lines = list(map(_Line, *sizes, p.stride, p.padding, p.dilation))

    def _as_image(self, handle: ClTensorHandle) -> ClTensorHandle:
        if not self._planar:
            shape, strides = ((x[0], x[-1], *x[1:-1]) for x in (handle.shape, handle.strides))
            handle = handle.view(shape, strides)
        return _grouped(handle, 1, self.parameters.groups)

    def _is_lanewise(self, channels: int) -> bool:
        """Whether vectors should run across the groups, because each gives so few channels."""
        groups: int = self.parameters.groups
        return groups >= 4 and channels < min(groups, 8)

    def _canvas(
        self, image: ClTensorHandle, coordinates: Sequence[range | Offsets], lanewise: bool
    ) -> ClTensorHandle:
        """The image at these coordinates along each spatial axis, with zeros outside it."""
        shape = (*image.shape[:3], *map(len, coordinates))
        axes = list(zip(coordinates, image.shape[3:], image.strides[3:], strict=True))
        if not lanewise and all(_is_inside(places, size) for places, size, _ in axes):
            start = sum([int(places[0]) * stride for places, _, stride in axes if len(places)])
            return image.view(shape, image.strides, start)

        offsets = list(map(steps, image.shape[:3], image.strides))
        for places, size, stride in axes:
            at = np.asarray(places, np.int64)
            offsets.append(np.where((at >= 0) & (at < size), at * stride, OUTSIDE))
        pixel = list(range(3, len(shape)))
        if self._planar and not lanewise:
            outer, inner = [0, 1, 2], pixel
        else:
            outer, inner = [0, *pixel[:-1]], [pixel[-1], *([2, 1] if lanewise else [1, 2])]
        rows, columns = (outer_sum([offsets[d] for d in dims]) for dims in (outer, inner))
        if lanewise:  # room for the last pixel's last vector
            columns = np.append(columns, np.full(-shape[1] % PANEL, OUTSIDE))
        canvas, launch = self.pack(Matrices(image, steps(1, 0) + image.offset, rows, columns))
        self.launches.append(launch)
        strides = [0] * len(shape)
        for dims, stride in ((inner, 1), (outer, -(-len(columns) // PANEL) * PANEL)):
            for d in reversed(dims):
                strides[d], stride = stride, stride * shape[d]
        return canvas.handle.view(shape, strides)

    def _patches(self, lanewise: bool) -> tuple[ClTensorHandle, list[Axis], list[Axis], list[Axis]]:
        """The forward convolution's canvas, and its axes of pixels, terms and channels."""
        coordinates, moves = zip(*map(_reach, self._lines), strict=True)
        canvas = self._canvas(self._image, coordinates, lanewise)
        x, w, y = canvas.strides, self._weight.strides, self._response.strides
        groups, outputs, inputs = self._weight.shape[:3]
        pixels, taps = [Axis(canvas.shape[0], x[0], 0, y[0])], []
        for d, (line, (by_pixel, by_tap)) in enumerate(zip(self._lines, moves, strict=True), 3):
            pixels.append(Axis(line.response, by_pixel * x[d], 0, y[d]))
            taps.append(Axis(line.taps, by_tap * x[d], w[d]))
        channels = [Axis(groups, x[1], w[0], y[1]), Axis(outputs, 0, w[1], y[2])]
        return canvas, pixels, self._terms(Axis(inputs, x[2], w[2]), taps, lanewise), channels

    def _terms(self, channel: Axis, taps: Sequence[Axis], lanewise: bool) -> list[Axis]:
        """In the order of the canvas."""
        return [channel, *taps] if self._planar and not lanewise else [*taps, channel]

    def _multiply_patches(
        self,
        handles: Sequence[ClTensorHandle | None],
        rows: Sequence[Axis],
        terms: Sequence[Axis],
        channels: Sequence[Axis],
        phases: Sequence[Axis] = (),
    ) -> Sequence[Launch]:
        group, channel = channels
        if bias := handles[3]:
            channel = channel._replace(bias=bias.strides[0])
            group = group._replace(bias=channel.size * bias.strides[0])
        lanewise = self._is_lanewise(channel.size)
        batch, column = (channel, group) if lanewise else (group, channel)
        product = Product.over(handles, [*phases, batch], rows, terms, [column])
        patches = replace(product.left, are_patches=True)
        return self.multiply(replace(product, left=patches, lanewise=lanewise))


@runs("conv2d", "conv3d")
class ClConvolutionWorkload(_ConvolutionWorkload[OneOp]):
    """`conv2d` and `conv3d`."""

    def configure(self) -> Sequence[Launch]:
        image, weight, bias = self.inputs
        self._see(image, weight, self.outputs[0])
        canvas, *axes = self._patches(self._is_lanewise(self._weight.shape[1]))
        return self._multiply_patches((canvas, self._weight, self._response, bias), *axes)


@runs("conv2d_weight_grad", "conv3d_weight_grad")
class ClConvolutionWeightGradWorkload(_ConvolutionWorkload[OneOp]):
    """The forward convolution's product, with its terms as the rows and its pixels as the terms."""

    def configure(self) -> Sequence[Launch]:
        image, response = self.inputs
        self._see(image, self.outputs[0], response)
        canvas, *axes = self._patches(self._is_lanewise(self._weight.shape[1]))
        pixels, terms, channels = (
            [axis._replace(right=axis.result, result=axis.right) for axis in each] for each in axes
        )
        handles = (canvas, self._response, self._weight, None)
        return self._multiply_patches(handles, terms, pixels, channels)


class _TransposeConvolutionWorkload(_ConvolutionWorkload[Q]):
    """Pixels of the result that are a stride apart form a phase, and read the same few taps.

    Phases of one size are the batches of one product, so no inserted zero is multiplied.
    """

    def configure(self) -> Sequence[Launch]:
        response, weight, bias = self.inputs
        self._see(self.outputs[0], weight, response)
        groups, inputs, outputs = self._weight.shape[:3]
        lanewise = self._is_lanewise(outputs)
        lines = [_Phases(line) for line in self._lines]
        canvas = self._canvas(self._response, [line.reach for line in lines], lanewise)
        x, w, y = canvas.strides, self._weight.strides, self._image.strides
        channels = [Axis(groups, x[1], w[0], y[1]), Axis(outputs, 0, w[2], y[2])]
        kinds = [line.axes(x[d], w[d], y[d]) for d, line in enumerate(lines, 3)]
        launches: list[Launch] = []
        for kind in itertools.product(*kinds):
            phases, pixels, taps = zip(*kind, strict=True)
            rows = [Axis(canvas.shape[0], x[0], 0, y[0]), *pixels]
            terms = self._terms(Axis(inputs, x[2], w[1]), taps, lanewise)
            handles = (canvas, self._weight, self._image, bias)
            launches += self._multiply_patches(handles, rows, terms, channels, phases)
        return launches


@runs("conv_transpose2d")
class ClTransposeConvolution2dWorkload(
    _TransposeConvolutionWorkload[TransposeConvolution2dQueueDescriptor]
):
    """`conv_transpose2d`, with any padding, groups, dilation and layout.

    A constant `weight` or `bias` is uploaded and packed when the workload is made. One that can
    change is input 1 or 2, and each `execute` reads it anew.

    `output_shape`, a height and a width, stands in for the padding, as it does in ONNX: both sides
    are cropped, the near one first, and a result that is to be larger grows at the far side.
    """

    def __init__(
        self, data: TransposeConvolution2dQueueDescriptor, output_shape: Sequence[int] | None = None
    ) -> None:
        super().__init__(data if output_shape is None else _cropped_to(data, tuple(output_shape)))


@runs("conv_transpose3d")
class ClTransposeConvolution3dWorkload(_TransposeConvolutionWorkload[OneOp]):
    """`conv_transpose3d`."""


class _Phases:
    """Of one axis. Each array has an entry for each phase."""

    def __init__(self, line: _Line) -> None:
        # From a single pixel any stride gives the same, and a long one leaves each phase one tap.
        self._stride = stride = max(line.stride, line.image) if line.response == 1 else line.stride
        common = math.gcd(stride, line.dilation)
        self._tap_step, self._source_step = stride // common, -line.dilation // common
        phase = steps(min(stride, line.image), 1)
        self._pixels = -((phase - line.image) // stride)
        distances = np.subtract.outer(phase + line.pad, steps(line.taps, line.dilation))
        sources, rest = np.divmod(distances, stride)
        reads = (rest == 0) & (sources < line.response) & (sources + self._pixels[:, None] > 0)
        self._taps, self._first_tap = reads.sum(1), reads.argmax(1)
        ends = sources + self._pixels[:, None]
        self.reach = range(sources[reads].min(), ends[reads].max()) if reads.any() else range(0)
        first = sources[phase, self._first_tap] - self.reach.start
        self._first_source = np.where(self._taps > 0, first, 0)

    def axes(self, x: int, w: int, y: int) -> list[tuple[Axis, Axis, Axis]]:
        """The phases, pixels and taps of each size, given the strides of the three tensors."""
        found = []
        for pixels, taps in sorted({*zip(self._pixels.tolist(), self._taps.tolist(), strict=True)}):
            phase = np.flatnonzero((self._pixels == pixels) & (self._taps == taps))
            starts = self._first_source[phase] * x, self._first_tap[phase] * w, phase * y
            by_pixel = Axis(pixels, x, 0, self._stride * y)
            by_tap = Axis(taps, self._source_step * x, self._tap_step * w)
            found.append((Axis(len(phase), *starts), by_pixel, by_tap))
        return found


def _cropped_to(
    data: TransposeConvolution2dQueueDescriptor, wanted: tuple[int, ...]
) -> TransposeConvolution2dQueueDescriptor:
    QueueDescriptor.validate(data)
    stride, padding, dilation, groups, layout = data.parameters.values()
    if len(wanted) != 2 or min(wanted) < 0:
        raise ValueError(f"{data.title}: output_shape must be a height and a width, not {wanted}")
    if any(padding):
        raise ValueError(f"{data.title}: output_shape {wanted} excludes the padding {padding}")
    image, weight, _ = cast("list[ITensorHandle]", data.operands())
    sizes = image.shape[2:] if layout == "NCHW" else image.shape[1:-1]
    # Operands of the wrong rank are left to the validation.
    axes = zip(sizes, weight.shape[2:], stride, dilation, wanted, strict=False)
    totals = [(n - 1) * s + (k - 1) * d + 1 - size for n, k, s, d, size in axes]
    near = [max(total - total // 2, 0) for total in totals]
    padding = (*near, *[total - side for total, side in zip(totals, near, strict=True)])
    parameters = TransposeConvolution2dDescriptor(stride, padding, dilation, groups, layout)
    return replace(data, parameters=parameters)


def _grouped(handle: ClTensorHandle, dim: int, groups: int) -> ClTensorHandle:
    shape, strides = list(handle.shape), list(handle.strides)
    shape[dim : dim + 1] = groups, shape[dim] // groups
    strides.insert(dim, shape[dim + 1] * strides[dim])
    return handle.view(shape, strides)


def _is_inside(places: range | Offsets, size: int) -> bool:
    return isinstance(places, range) and 0 <= places.start <= places.stop <= size


def _reach(line: _Line) -> tuple[range | Offsets, tuple[int, int]]:
    """The coordinates that patches read, and how far a pixel and a tap move among them."""
    span = (line.response - 1) * line.stride + (line.taps - 1) * line.dilation + 1
    places = range(-line.pad, span - line.pad)
    if span <= line.response * line.taps or _is_inside(places, line.image):
        return places, (line.stride, line.dilation)
    # Most of a margin this wide would never be read.
    read = outer_sum([steps(line.response, line.stride), steps(line.taps, line.dilation)])
    return read - line.pad, (line.taps, 1)
