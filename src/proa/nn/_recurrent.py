"""Recurrent layers. Each projects all its inputs at once, and takes its steps in a single op."""

from __future__ import annotations

import math
import warnings
from typing import Any

from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import ShapeError
from proa._placement import filled_like, on_device
from proa.functions import cat, stack
from proa.functions._arguments import surely_differ
from proa.nn import functional as F
from proa.nn import init
from proa.nn._arguments import check_fraction
from proa.nn._layers import new_parameter
from proa.nn._module import Module
from proa.nn.utils._rnn import Layout, PackedSequence
from proa.rules.dtypes import DType

BLOCKS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: nonlinearity must be 'tanh' or 'relu', but is {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class Recurrent(Module):
    """What the layers and their cells share."""

    mode: str
    input_size: int
    hidden_size: int
    bias: bool

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(max(self.hidden_size, 1))
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _shapes(self, input_size: int, state_size: int) -> dict[str, tuple[int, ...]]:
        rows = BLOCKS[self.mode] * self.hidden_size
        weights = {"weight_ih": (rows, input_size), "weight_hh": (rows, state_size)}
        return {**weights, "bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {**weights}

    def _check_input(self, input: Tensor, batched_rank: int) -> None:
        if input.ndim not in (batched_rank - 1, batched_rank) or surely_differ(
            input.shape[-1:], (self.input_size,)
        ):
            raise ShapeError(
                f"{type(self).__name__}: input {tuple(input.shape)} must have {batched_rank - 1} "
                f"or {batched_rank} dimensions, the last of input_size {self.input_size}"
            )

    def _first_state(
        self, hx: Any, leading: tuple[int, ...], state_size: int, input: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The hidden state and the cell, which has no elements but in an LSTM."""
        name, has_cell = type(self).__name__, self.mode == "LSTM"
        shapes = (*leading, state_size), (*leading, self.hidden_size if has_cell else 0)
        if hx is None:
            return filled_like(input, 0, shapes[0]), filled_like(input, 0, shapes[1])
        if isinstance(hx, Tensor) == has_cell:
            expected = "a pair (hidden, cell)" if has_cell else "a Tensor"
            raise TypeError(f"{name}: hx must be {expected}, not a {type(hx).__name__}")
        hidden, cell = hx if has_cell else (hx, filled_like(input, 0, shapes[1]))
        for state, shape in zip((hidden, cell), shapes, strict=True):
            if surely_differ(state.shape, shape):
                raise ShapeError(f"{name}: expected a state of {shape}, not {tuple(state.shape)}")
        return hidden, cell

    def _fed(self, input: Tensor, suffix: str) -> tuple[Tensor, Tensor]:
        """The projected input, and the bias of the projected state."""
        weight = getattr(self, f"weight_ih{suffix}")
        if not self.bias:
            return ops.linear(input, weight), filled_like(weight, 0, weight.shape[:1])
        fed = ops.linear(input, weight, getattr(self, f"bias_ih{suffix}"))
        return fed, getattr(self, f"bias_hh{suffix}")


class RNNBase(Recurrent):
    """From (steps, [batch,] input_size) to the last layer's outputs and every layer's last state.

    A state is (layers * directions, [batch,] size), also with `batch_first`. The input may be a
    `PackedSequence`. `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._check_settings()
        state_size = proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            shapes = self._shapes(state_size * len(suffixes) if layer else input_size, state_size)
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for suffix in suffixes:
                for name, shape in shapes.items():
                    setattr(self, name + suffix, new_parameter(shape, device, dtype))
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        if self.mode not in BLOCKS:
            raise ValueError(f"{name}: mode {self.mode!r} is none of {', '.join(BLOCKS)}")
        for setting in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, setting) < 1:
                raise ValueError(f"{name}: {setting} {getattr(self, setting)} is not positive")
        if not 0 <= self.proj_size < (self.hidden_size if self.mode == "LSTM" else 1):
            raise ValueError(
                f"{name}: proj_size {self.proj_size} is for an LSTM, "
                f"and must be less than hidden_size {self.hidden_size}"
            )
        check_fraction(name, "dropout", self.dropout)
        if self.dropout and self.num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, but there is one", stacklevel=4)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + bool(self.bidirectional)]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        names = [*self._shapes(0, 0), *["weight_hr"] * bool(self.proj_size)]
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[getattr(self, name + suffix) for name in names] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Does nothing: the weights need no particular place in memory."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            layout = Layout(input)
            output, state = self._all_layers(
                layout.padded(input.data), hx, layout.lengths.to(input.data.device)
            )
            return layout.packed(output), state
        if self.batch_first and input.ndim == 3:
            output, state = self._all_layers(input.transpose(0, 1), hx, None)
            return output.transpose(0, 1), state
        return self._all_layers(input, hx, None)

    def _all_layers(self, input: Tensor, hx: Any, lengths: Tensor | None) -> tuple[Tensor, Any]:
        self._check_input(input, 3)
        if isinstance(input.shape[0], int) and input.shape[0] == 0:
            raise ShapeError(f"{type(self).__name__}: input {tuple(input.shape)} has no steps")
        leading = (self.num_layers * (1 + bool(self.bidirectional)), *input.shape[1:-1])
        first = self._first_state(hx, leading, self.proj_size or self.hidden_size, input)
        hidden, cell = first if input.ndim == 3 else (state.unsqueeze(1) for state in first)
        output = input if input.ndim == 3 else input.unsqueeze(1)
        hiddens: list[Tensor] = []
        cells = []
        for layer in range(self.num_layers):
            if layer:
                output = F.dropout(output, self.dropout, self.training)
            directions = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                start = (hidden[len(hiddens)], cell[len(hiddens)])
                states = self._one_pass(output, start, suffix, lengths, bool(reverse))
                directions.append(states[0])
                hiddens.append(states[0][reverse - 1])
                cells.append(states[1][reverse - 1])
            output = cat(directions, 2) if self.bidirectional else directions[0]
        hidden, cell = stack(hiddens), stack(cells)
        if input.ndim == 2:
            output, hidden, cell = output[:, 0], hidden[:, 0], cell[:, 0]
        return output, ((hidden, cell) if self.mode == "LSTM" else hidden)

    def _one_pass(
        self,
        input: Tensor,
        start: tuple[Tensor, Tensor],
        suffix: str,
        lengths: Tensor | None,
        reverse: bool,
    ) -> tuple[Tensor, Tensor]:
        hidden, cell = start
        fed, bias = self._fed(input, suffix)
        weight = getattr(self, f"weight_hh{suffix}")
        projection = getattr(self, f"weight_hr{suffix}") if self.proj_size else None
        if projection is not None:
            # The steps pass on the state from before the projection, which the first one lacks.
            first = 0 if not reverse else fed.shape[0] - 1 if lengths is None else lengths - 1
            with on_device(fed._device):
                is_first = ops.eq(ops.iota(fed.shape[0]).unsqueeze(1), first).unsqueeze(2)
            fed = fed + ops.where(is_first, ops.linear(hidden, weight), 0)
            hidden, weight = filled_like(cell, 0), weight @ projection
        hiddens, cells, _ = ops.recurrence(
            fed, hidden, cell, weight, bias, lengths, self.mode, reverse
        )
        return (hiddens if projection is None else ops.linear(hiddens, projection)), cells

    def extra_repr(self) -> str:
        defaults = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        changed = [
            f", {name}={getattr(self, name)}"
            for name, default in {**defaults, "dropout": 0, "bidirectional": False}.items()
            if getattr(self, name) != default
        ]
        return f"{self.input_size}, {self.hidden_size}{''.join(changed)}"


class RNN(RNNBase):
    """Elman's network: the "tanh" or "relu" of a linear map of the state and the input."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = plain_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units (Cho et al., 2014), with the arguments of `RNNBase` after `mode`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, with the arguments of `RNNBase` after `mode`.

    Its state is a pair (hidden, cell). `proj_size` maps the hidden state down to that size.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)
