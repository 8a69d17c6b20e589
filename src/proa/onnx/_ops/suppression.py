"""NonMaxSuppression. Each round keeps the best box that is left of every class of every image."""

from __future__ import annotations

import math

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa._capture.control import while_loop
from proa.functions._arguments import surely_equal
from proa.nn import functional as F
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_rank, check_shape
from proa.rules.dtypes import bool_, int64


@converter("NonMaxSuppression", fixed=(3, 4))
def non_max_suppression(node: Node) -> Tensor:
    check_rank(node, 1, "scores", 3)
    batch, classes, count = node.shape(1)
    check_shape(node, 0, "boxes", (batch, count, 4))
    most, overlap_limit, least_score = (_setting(node, position) for position in (2, 3, 4))
    if most is None:
        return ops.full((0, 3), 0, int64)
    scores = node.tensor(1).detach()
    is_candidate = scores == scores if least_score is None else scores > least_score
    # Most boxes are usually under the threshold, and the rounds need not look at them.
    totals = is_candidate.sum(2, keepdim=True)
    longest = F.pad(totals.flatten(), (0, 1)).amax()
    width = node.derived_size(longest)
    order = ops.ranked(ops.where(is_candidate, scores, -math.inf), 2, True, 0, width)
    sides = [
        ops.gather(side.unsqueeze(1).expand(batch, classes, count), 2, order)
        for side in _sides(node.tensor(0).detach(), node.attr("center_point_box"))
    ]
    ranks = ops.iota(width)

    def keep_best(rounds: Tensor, left: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best = ops.amin(ops.where(left, ranks, width - 1), (2,), True)
        is_best = left & (ranks == best)
        overlaps = _overlaps(sides, [ops.gather(side, 2, best) for side in sides])
        is_covered = overlaps > (0 if overlap_limit is None else overlap_limit)
        return rounds + 1, left & ~is_best & ~is_covered, kept | is_best

    start = ops.full((), 0, int64), ranks < totals, ops.full(order.shape, False, bool_)
    *_, kept = while_loop(lambda rounds, left, _: (rounds < most) & left.any(), keep_best, start)
    image, kind, rank = proa.nonzero(kept, as_tuple=True)
    return proa.stack([image, kind, order[image, kind, rank]], 1)


def _setting(node: Node, position: int) -> Tensor | None:
    """An empty tensor counts as left out."""
    if not node.has(position) or surely_equal(math.prod(node.shape(position)), 0):
        return None
    return node.tensor(position).reshape(())


def _sides(boxes: Tensor, is_centred: bool) -> list[Tensor]:
    """The low sides of both axes, and then the high ones."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if is_centred:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = ops.minimum(first, second), ops.maximum(first, second)
    return [*low.unbind(2), *high.unbind(2)]


def _overlaps(a: list[Tensor], b: list[Tensor]) -> Tensor:
    """Intersection over union. It is 0 or NaN for a box without an area, which covers nothing."""
    height, width = (
        ops.clamp_min(ops.minimum(a[i + 2], b[i + 2]) - ops.maximum(a[i], b[i]), 0) for i in (0, 1)
    )
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return height * width / (area_a + area_b - height * width)
