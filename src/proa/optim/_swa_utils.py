"""A model that averages another's weights, and the rules that it may follow."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from proa._C import Tensor
from proa.autograd import no_grad
from proa.functions import tensor, where
from proa.nn._arguments import check_fraction
from proa.nn._module import Module
from proa.nn._normalization import _BatchNorm

# Each takes the average, the new value, and how many values the average holds.
_Average = Callable[[Tensor, Tensor, Tensor], Tensor]
_Update = Callable[[list[Tensor], list[Tensor], Tensor], None]


def get_swa_avg_fn() -> _Average:
    """The mean of all values so far (Izmailov et al., 2018)."""
    return _mean


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """The exponential moving average."""
    check_fraction("get_ema_avg_fn", "decay", decay)
    return lambda average, value, count: decay * average + (1 - decay) * value


def get_swa_multi_avg_fn() -> _Update:
    """`get_swa_avg_fn`, for lists and in place."""
    return _for_lists(_mean)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Update:
    """`get_ema_avg_fn`, for lists and in place."""
    return _for_lists(get_ema_avg_fn(decay))


def _mean(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return average + (value - average) / (count + 1)


def _for_lists(function: _Average) -> _Update:
    def update(averages: list[Tensor], values: list[Tensor], count: Tensor) -> None:
        with no_grad():
            for average, value in zip(averages, values, strict=True):
                average.copy_(function(average, value, count))

    return update


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose parameters are averages: by default, plain means.

    Its buffers are averaged too with `use_buffers`, and otherwise follow the model's.
    """

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Update | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the averages."""
        with no_grad():
            averages, values = self._averaged(self.module), self._averaged(model)
            update = self.multi_avg_fn or _for_lists(self.avg_fn or _mean)
            update(averages, values, self.n_averaged)
            # Chosen without reading the count, so that this can be part of a compiled step.
            is_first = self.n_averaged == 0
            for average, value in zip(averages, values, strict=True):
                average.copy_(where(is_first, value, average))
            if not self.use_buffers:
                for own, buffer in zip(self.module.buffers(), model.buffers(), strict=True):
                    own.copy_(buffer)
            self.n_averaged.add_(1)

    def _averaged(self, model: Module) -> list[Tensor]:
        return [*model.parameters(), *(model.buffers() if self.use_buffers else ())]


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Estimates each batch norm's statistics afresh, from the first item of each batch."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    model.train()
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)
