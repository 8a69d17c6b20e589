"""Packing and padding of sequences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import HOST, moved, on_device
from proa.functions import as_tensor, index_add, index_select, stack, tensor
from proa.functions._calls import library_function
from proa.nn.functional._padding import pad
from proa.rules.dtypes import float32, float64, int64


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Every sequence's first step, longest sequence first, then their second steps, and so on.

    `batch_sizes` counts the sequences at each step. The indices lead to that order and back.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """`batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        there, back = (x if x is None else x.to(data.device) for x in self[2:])
        return self._replace(data=data, sorted_indices=there, unsorted_indices=back)

    def cpu(self) -> Self:
        return self.to("cpu")

    def float(self) -> Self:
        return self.to(float32)

    def double(self) -> Self:
        return self.to(float64)


@library_function
def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes `permutation`."""
    if permutation is None:
        return None
    count = permutation.shape[0]
    return index_add(ops.full((count,), 0, int64), 0, permutation, ops.iota(count))


@library_function
def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks sequences of (length, ...) as (longest, batch, ...)."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', but is {padding_side!r}")
    sequences = list(sequences)
    if not sequences:
        raise ShapeError("there is no sequence")
    longest = max(len(sequence) for sequence in sequences)
    padded = []
    for sequence in sequences:
        missing = longest - len(sequence)
        sides = (missing, 0) if padding_side == "left" else (0, missing)
        padded.append(pad(sequence, (0, 0) * (sequence.ndim - 1) + sides, value=padding_value))
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The sequences that `pad_sequence` stacked."""
    rows = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    return [row[:length] for row, length in zip(rows, _listed(lengths), strict=True)]


@library_function
def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs (steps, batch, ...). With `enforce_sorted`, the longest sequences must come first."""
    counts = _listed(lengths)
    padded = input.transpose(0, 1) if batch_first else input
    if padded.ndim < 2 or len(counts) != padded.shape[1] or not counts:
        raise ShapeError(f"{len(counts)} lengths do not match the batch of {tuple(input.shape)}")
    if min(counts) < 1 or max(counts) > padded.shape[0]:
        raise ShapeError(f"lengths must be from 1 to {padded.shape[0]}, but are {counts}")
    order = sorted(range(len(counts)), key=lambda row: -counts[row])
    if enforce_sorted and order != sorted(order):
        raise ShapeError(f"lengths {counts} must not increase, unless enforce_sorted=False")
    batch_sizes = tensor(
        [sum(count > step for count in counts) for step in range(max(counts))], device="cpu"
    )
    packed = PackedSequence(input, batch_sizes, None if enforce_sorted else tensor(order))
    return Layout(packed).packed(padded)


@library_function
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as (steps, batch, ...) in their first order, and their lengths."""
    layout = Layout(sequence)
    if total_length is not None and total_length < layout.steps:
        raise ValueError(f"total_length {total_length} is less than the longest, {layout.steps}")
    padded = layout.padded(sequence.data, padding_value, total_length)
    return (padded.transpose(0, 1) if batch_first else padded), layout.lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs sequences of (length, ...)."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences that `pack_sequence` packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def _listed(lengths: Tensor | Sequence[int]) -> list[int]:
    return [int(length) for length in as_tensor(lengths).tolist()]


class Layout:
    """Where the rows of a packed sequence lie in (steps, batch), with the batch unsorted.

    That is worked out on the CPU.
    """

    def __init__(self, sequence: PackedSequence) -> None:
        sizes = sequence.batch_sizes
        self.sequence = sequence
        self.steps, self.batch, self.rows = len(sizes), int(sizes[0]), int(sizes.sum())
        ranks = sequence.unsorted_indices
        with on_device(HOST):
            ranks = ops.iota(self.batch) if ranks is None else moved(ranks, HOST)
        running = ranks < sizes.unsqueeze(1)
        self.lengths = running.sum(0)
        # Padding reads an extra row, after the last.
        starts = (sizes.cumsum(0) - sizes).unsqueeze(1)
        self.sources = ops.where(running, starts + ranks, self.rows).flatten()

    def padded(self, data: Tensor, value: float = 0.0, steps: int | None = None) -> Tensor:
        steps = steps or self.steps
        sources = pad(self.sources, (0, (steps - self.steps) * self.batch), value=self.rows)
        extended = pad(data, (0, 0) * (data.ndim - 1) + (0, 1), value=value)
        return index_select(extended, 0, moved(sources, data._device)).unflatten(
            0, (steps, self.batch)
        )

    def packed(self, padded: Tensor) -> PackedSequence:
        with on_device(HOST):
            blank = ops.full((self.rows + 1,), 0, int64)
            places = index_add(blank, 0, self.sources, ops.iota(self.steps * self.batch))[:-1]
        places = moved(places, padded._device)
        return self.sequence._replace(data=index_select(padded.flatten(0, 1), 0, places))
