"""Pooling by windows. The composites, which gather through a table, serve the irregular cases."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from proa.backends.xla._arrays import Array, full, iota, where
from proa.backends.xla._lowerings.table import Site, lowers
from proa.backends.xla._operations import Window, first_extreme, folding, pad, reduce_windows, total
from proa.backends.xla._scalars import cast, widened
from proa.backends.xla._text import Sizes
from proa.compiler._body import identity, limits
from proa.rules.dtypes import int32, int64

_MOST_OVERLAPS = 9  # of windows on one element; with more, a gradient is scattered


@lowers("max_pool")
def max_pool(site: Site, input: Array, *sliding: Sizes) -> Array:
    window, values = _window(input.shape, site.shape, *sliding[:4]), widened(input)
    return reduce_windows([values], window, folding("maximum", values.dtype))[0]


@lowers("max_pool_indices")
def max_pool_indices(site: Site, input: Array, *sliding: Sizes) -> Array:
    return _winners(input, _window(input.shape, site.shape, *sliding[:4]))


@lowers("max_pool_grad")
def max_pool_grad(site: Site, grad: Array, input: Array, *sliding: Sizes) -> Array | None:
    """Each element asks the few windows over it whether it has won, so nothing is scattered."""
    window = _window(input.shape, grad.shape, *sliding[:4])
    rank = len(window.size)
    overlaps = [
        -(-span // stride) for span, stride in zip(_spans(window), window.stride, strict=True)
    ]
    if math.prod(overlaps) > _MOST_OVERLAPS:
        return None
    winners, places = _winners(input, window), _places(input, rank)
    grad = widened(grad).laid_out(input.order)
    result = None
    for shifts in itertools.product(*map(range, overlaps)):
        winner, share = (
            _covering(x, fill, window, shifts, input.shape[-rank:])
            for x, fill in ((winners, -1), (grad, 0))
        )
        term = where(winner.equals(places), share, 0)
        result = term if result is None else result + term
    return result


@lowers("avg_pool")
def avg_pool(site: Site, input: Array, *sliding: Sizes) -> Array:
    window, values = _window(input.shape, site.shape, *sliding[:4]), widened(input)
    (sums,) = reduce_windows([values], window, folding("add", values.dtype))
    return sums / cast(_divisors(site, input.shape, window), values.dtype)


@lowers("avg_pool_grad")
def avg_pool_grad(site: Site, grad_output: Array, input_size: Sizes, *sliding: Sizes) -> Array:
    window, grad = _window(site.shape, grad_output.shape, *sliding[:4]), widened(grad_output)
    shares = grad / cast(_divisors(site, site.shape, window), grad.dtype)
    spans, rank = _spans(window), len(input_size)
    near = tuple([span - 1 - side for span, side in zip(spans, window.near, strict=True)])
    ends = zip(input_size, grad.shape[-rank:], window.stride, window.near, strict=True)
    far = tuple([size + side - (count - 1) * step - 1 for size, count, step, side in ends])
    spread = pad(shares, 0, near, far, tuple([stride - 1 for stride in window.stride]))
    every = Window(window.size, (1,) * rank, (0,) * rank, (0,) * rank, window.dilation)
    return reduce_windows([spread], every, folding("add", grad.dtype))[0]


@lowers("adaptive_avg_pool")
def adaptive_avg_pool(site: Site, input: Array, output_size: Sizes) -> Array | None:
    split = _split(input.shape, output_size)
    if split is None:
        return None
    dims = range(input.ndim - len(output_size) + 1, len(split), 2)
    sums = total(widened(input).reshaped(split), "add", dims).reshaped(site.shape)
    return sums / math.prod([split[dim] for dim in dims])


@lowers("adaptive_avg_pool_grad")
def adaptive_avg_pool_grad(site: Site, grad_output: Array, input_size: Sizes) -> Array | None:
    counts = grad_output.shape[-len(input_size) :]
    if _split(site.shape, counts) is None:
        return None
    sizes = tuple([size // count for size, count in zip(input_size, counts, strict=True)])
    return _repeated(widened(grad_output) / math.prod(sizes), sizes)


def _window(
    source: Sizes, result: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Window:
    """Its far padding is what the last window needs, which `ceil_mode` may make more."""
    rank = len(kernel)
    window = Window(kernel, stride, padding[:rank], padding[rank:], dilation)
    ends = zip(source[-rank:], result[-rank:], stride, _spans(window), padding, strict=False)
    far = [
        max((count - 1) * step + span - near - size, 0) for size, count, step, span, near in ends
    ]
    return window._replace(far=tuple(far))


def _spans(window: Window) -> Sizes:
    return tuple([d * (k - 1) + 1 for k, d in zip(window.size, window.dilation, strict=True)])


def _places(input: Array, rank: int) -> Array:
    """Each element's index in its plane."""
    plane = input.shape[-rank:]
    count = math.prod(plane)
    dtype = int32 if count < limits(int32)[1] else int64
    return iota(input.function, (count,), 0, dtype).reshaped(plane).expanded(input.shape)


def _winners(input: Array, window: Window) -> Array:
    values, rank = widened(input), len(window.size)
    count = math.prod(input.shape[-rank:])
    fold = first_extreme(identity("maximum", values.dtype), count, largest=True, last_nan=True)
    return reduce_windows([values, _places(input, rank)], window, fold)[1].within(0, count - 1)


def _repeated(array: Array, times: Sizes) -> Array:
    """Each element of the last axes, that many times over."""
    outer, counts = array.shape[: -len(times)], array.shape[-len(times) :]
    pairs = list(zip(counts, times, strict=True))
    single = array.reshaped((*outer, *[size for count in counts for size in (count, 1)]))
    blocks = single.expanded((*outer, *itertools.chain(*pairs)))
    order = [
        new
        for axis in array.order
        for new in (
            [axis] if axis < len(outer) else [2 * axis - len(outer), 2 * axis - len(outer) + 1]
        )
    ]
    return blocks.laid_out(order).reshaped((*outer, *map(math.prod, pairs)))


def _covering(
    array: Array, fill: int, window: Window, shifts: Sequence[int], plane: Sizes
) -> Array:
    """For each element of the plane, the entry of the window that began `shifts` strides ago."""
    spread = _repeated(array, window.stride)
    near = tuple(
        [n * step - p for n, step, p in zip(shifts, window.stride, window.near, strict=True)]
    )
    lengths = spread.shape[-len(plane) :]
    far = tuple([size - had - side for size, had, side in zip(plane, lengths, near, strict=True)])
    return pad(spread, fill, near, far)


def _divisors(site: Site, source: Sizes, window: Window) -> Array:
    pool, rank = site.op.descriptor, len(window.size)
    near, far = pool.padding[:rank], pool.padding[rank:]
    counted = (near, far) if pool.count_include_pad else ((0,) * rank, (0,) * rank)
    outside = [
        tuple([side - own for side, own in zip(sides, included, strict=True)])
        for sides, included in zip((window.near, window.far), counted, strict=True)
    ]
    if pool.divisor or max(outside[0] + outside[1]) <= 0:
        return full(site.function, pool.divisor or math.prod(window.size), int64)
    plane = tuple([sum(parts) for parts in zip(source[-rank:], *counted, strict=True)])
    ones = pad(full(site.function, 1, int64, plane), 0, *outside)
    unpadded = window._replace(near=(0,) * rank, far=(0,) * rank)
    return reduce_windows([ones], unpadded, folding("add", int64))[0]


def _split(shape: Sizes, counts: Sizes) -> Sizes | None:
    """With each pooled axis as (windows, size), if the windows are all of one size."""
    outer, plane = shape[: -len(counts)], shape[-len(counts) :]
    if any(count == 0 or size % count for size, count in zip(plane, counts, strict=True)):
        return None
    pairs = [(count, size // count) for size, count in zip(plane, counts, strict=True)]
    return (*outer, *itertools.chain(*pairs))
