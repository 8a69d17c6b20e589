"""Dropout and the random ops. A node with a seed has a stream of its own."""

from __future__ import annotations

import struct

import proa
from proa import _C_ops as ops
from proa._C import Tensor
from proa.autograd._recorder import paused
from proa.functions import Generator, rand, randn
from proa.functions._arguments import cast_to, widened
from proa.nn._arguments import check_fraction
from proa.onnx._node import Node, converter
from proa.onnx._ops._layers import check_rank, kept
from proa.onnx._values import Item, dtype_of
from proa.rules.dtypes import DType, bool_, compute_dtype, float32


def _generator(node: Node) -> Generator | None:
    """It starts when the model is loaded, and goes on from run to run."""
    if (seed := node.attr("seed")) is None:
        return None

    def start() -> Generator:
        bits = int.from_bytes(struct.pack(">d", seed)) if isinstance(seed, float) else seed
        with paused():
            return Generator().manual_seed(bits)

    return kept(node, (), start)


def _dtype(node: Node) -> DType:
    return node.dtype(0) if node.attr("dtype") is None else dtype_of(node.attr("dtype"))


def _shape(node: Node) -> tuple[int, ...]:
    return node.shape(0) if node.has(0) else tuple(node.attr("shape"))


@converter("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Tensor:
    draws = rand(_shape(node), generator=_generator(node), dtype=_dtype(node))
    return ops.add(draws * (node.attr("high") - node.attr("low")), node.attr("low"))


@converter("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> Tensor:
    draws = randn(_shape(node), generator=_generator(node), dtype=_dtype(node))
    return ops.add(draws * node.attr("scale"), node.attr("mean"))


@converter("Bernoulli")
def bernoulli(node: Node) -> Tensor:
    draws = rand(node.shape(0), generator=_generator(node), dtype=compute_dtype(node.dtype(0)))
    return cast_to(draws < node.tensor(0), _dtype(node))


@converter("Multinomial")
def multinomial(node: Node) -> Tensor:
    check_rank(node, 0, "input", 2)
    chances = ops.softmax(widened(node.tensor(0)), 1)
    drawn = proa.multinomial(chances, node.attr("sample_size"), True, generator=_generator(node))
    return cast_to(drawn, _dtype(node))


@converter("Dropout", fixed=(1,))
def dropout(node: Node) -> tuple[Item, Tensor | None]:
    is_training = node.known(2) if node.has(2) and node.frame.session.may_train else False
    if is_training is not None and not is_training:
        dtype = bool_ if node.opset >= 10 else node.dtype(0)
        return node.item(0), ops.full(node.shape(0), True, dtype) if node.wants(1) else None
    x = node.tensor(0)
    if node.has(1) and (known := node.known(1)) is not None:
        check_fraction("Dropout", "ratio", float(known.item()))
    ratio = cast_to(node.tensor(1), float32) if node.has(1) else ops.full((), 0.5, float32)
    ratio = ops.where(node.tensor(2), ratio, 0).reshape(())
    mask = rand(x.shape, generator=_generator(node), dtype=float32) >= ratio
    return ops.where(mask, x / ops.where(ratio < 1, 1 - ratio, 1), 0), mask
