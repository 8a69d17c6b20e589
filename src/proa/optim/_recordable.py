"""The frame of an optimizer whose step can be part of a compiled function.

A compiled function replays the recorded ops without running this code. So every step runs the
same ops, the state is changed only in place, and each setting is declared to the recorder: as an
input, or as a condition on which the recording depends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from proa._C import Tensor
from proa.autograd import _recorder, enable_grad, no_grad
from proa.functions import full
from proa.optim._optimizer import Closure, Group, Optimizer, State
from proa.rules.dtypes import float64

Number = float | Tensor
Update = Callable[[Tensor, Tensor, State], None]


class RecordableOptimizer(Optimizer):
    _buffers: ClassVar[tuple[str, ...]]
    """The keys of the state tensors that have their parameter's shape."""

    _counters: ClassVar[tuple[str, ...]] = ("step",)
    """The keys of the state's single numbers, which are 0-d float64 tensors."""

    def _switches(self, group: Group) -> tuple[bool, ...]:
        """Everything about a group's settings that decides which ops run."""
        raise NotImplementedError

    def _complete_state(self, group: Group, param: Tensor) -> None:
        """Creates whatever the parameter's state lacks for a step."""
        raise NotImplementedError

    def _updater(self, index: int) -> Update:
        """The step for a parameter of group `index`, given its gradient and state."""
        raise NotImplementedError

    def _number(self, index: int, key: str) -> Number:
        return _recorder.scalar(lambda: self.param_groups[index][key])

    def step(self, closure: Closure | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns what `closure` returns."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        with no_grad():
            pending = [
                [(param, grad) for param in group["params"] if (grad := param.grad) is not None]
                for group in self.param_groups
            ]
            with _recorder.paused():
                for group, pairs in zip(self.param_groups, pending, strict=True):
                    for param, _ in pairs:
                        self._complete_state(group, param)
            if _recorder.active():
                _recorder.constant(self._layout)
            for index, pairs in enumerate(pending):
                update = self._updater(index)
                for param, grad in pairs:
                    try:
                        update(param, grad, self.state.get(param, {}))
                    except RuntimeError:
                        self._check_state_is_beside(param)
                        raise
        _recorder.end_step()
        return loss

    def _check_state_is_beside(self, param: Tensor) -> None:
        for key, value in self.state.get(param, {}).items():
            if key in self._buffers and isinstance(value, Tensor) and value.device != param.device:
                raise RuntimeError(
                    f"{type(self).__name__}.step: a parameter is on {param.device}, but its {key}"
                    f" is on {value.device}; after moving a module, move the state too with"
                    " optimizer.load_state_dict(optimizer.state_dict())"
                ) from None

    def _layout(self) -> list[object]:
        """What a recorded step takes for granted. Read again on every compiled call."""
        layout: list[object] = []
        for group in self.param_groups:
            layout += self._switches(group)
            layout += group["params"]
        for state in self.state.values():
            layout += state.values()
        return layout

    def _restored(self, param: Tensor, saved: State) -> State:
        for key in self._buffers:
            buffer = saved.get(key)
            if buffer is not None and not (
                isinstance(buffer, Tensor) and buffer.shape == param.shape
            ):
                found = tuple(buffer.shape) if isinstance(buffer, Tensor) else type(buffer).__name__
                raise ValueError(
                    f"{type(self).__name__}.load_state_dict: {key} must be a Tensor of its "
                    f"parameter's shape {tuple(param.shape)}, not {found}"
                )
        state = super()._restored(param, saved)
        for key in self._counters:
            if key in saved:  # PyTorch saves a float32 tensor, or a number
                state[key] = full((), float(saved[key]), dtype=float64, device=param.device)
        return state
