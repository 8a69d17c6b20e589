"""One step of each recurrent layer."""

from __future__ import annotations

from typing import Any

from proa import _C_ops as ops
from proa._C import Tensor
from proa.nn._layers import new_parameter
from proa.nn._recurrent import Recurrent, plain_mode
from proa.rules.dtypes import DType


class RNNCellBase(Recurrent):
    """From an input of ([batch,] input_size) and a state, zeros by default, to the next state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        shapes = self._shapes(input_size, hidden_size)
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            parameter = new_parameter(shapes[name], device, dtype) if name in shapes else None
            self.register_parameter(name, parameter)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 2)
        state = self._first_state(hx, input.shape[:-1], self.hidden_size, input)
        hidden, cell = state if input.ndim == 2 else (part.unsqueeze(0) for part in state)
        fed, bias = self._fed(input.reshape(1, hidden.shape[0], self.input_size), "")
        hidden, cell, _ = ops.recurrence(
            fed, hidden, cell, self.weight_hh, bias, None, self.mode, False
        )
        hidden = hidden.reshape(state[0].shape)
        return (hidden, cell.reshape(state[1].shape)) if self.mode == "LSTM" else hidden

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{'' if self.bias else ', bias=False'}"


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode = plain_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.nonlinearity == "tanh" else ", nonlinearity=relu")


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    mode = "GRU"


class LSTMCell(RNNCellBase):
    """One step of `LSTM`. Its state is a pair (hidden, cell)."""

    mode = "LSTM"
