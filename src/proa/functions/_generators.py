"""Streams of random numbers. A state is an ordinary tensor, so recorded programs carry it too."""

from __future__ import annotations

import operator
import os

from proa import _C
from proa import _C_ops as ops
from proa._C import Tensor
from proa._errors import DTypeError
from proa._forks import generator_lock
from proa._placement import HOST, on_device
from proa.autograd._recorder import paused
from proa.functions._calls import library_function
from proa.functions._devices import CPU, Device, number_of
from proa.rules.dtypes import int64

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


class Generator:
    """A stream of random numbers. A new one has the seed 0.

    Its state is on the CPU, and it gives the same draws on every device.
    """

    __module__ = "proa"
    device = CPU

    def __init__(self, device: Device = None) -> None:
        number_of(device)
        with paused(), on_device(HOST):
            self._state = ops.full((2,), 0, int64)
        # For a recorder, so that each run of its program starts this stream afresh.
        self.manual_seed(0)

    @library_function
    def manual_seed(self, seed: int) -> Generator:
        """Starts the stream of this seed from its beginning."""
        number = operator.index(seed)
        if not -(2**63) <= number < 2**64:
            raise ValueError(f"the seed {number} does not fit in 64 bits")
        signed = number - 2**64 if number >= 2**63 else number
        with on_device(HOST):
            return self.set_state(ops.where(ops.iota(2) == 0, signed, 0))

    def seed(self) -> int:
        """Takes a seed from the operating system, and returns it."""
        _C.with_values(self._state, "seed()")  # a program would repeat one seed on every run
        number = int.from_bytes(os.urandom(8))
        self.manual_seed(number)
        return number

    def initial_seed(self) -> int:
        """The seed of the current stream."""
        return int(ops.select(self._state, 0, 0).item()) % 2**64

    def get_state(self) -> Tensor:
        """A copy of the (seed, offset) pair."""
        with generator_lock:
            return ops.clone(self._state)

    @library_function
    def set_state(self, new_state: Tensor) -> Generator:
        """Goes back to where `get_state` was called."""
        if new_state.dtype is not int64 or new_state.shape != (2,):
            raise DTypeError(
                f"a state is two int64 numbers, not {new_state.dtype} {tuple(new_state.shape)}"
            )
        with generator_lock:
            ops.copy_(self._state, new_state)
        return self


default_generator = Generator()
default_generator.seed()


def next_state(generator: Generator | None) -> Tensor:
    """The state for one call of a random op. No other call gets the same."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be a proa.Generator, not {type(generator).__name__}")
    with generator_lock, on_device(HOST):
        state = ops.clone(generator._state)
        ops.add_(generator._state, ops.iota(2))  # the seed stays, and the offset goes up by one
    return state


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seeds the default generator from the operating system, and returns the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """A copy of the default generator's state."""
    return default_generator.get_state()


@library_function
def set_rng_state(new_state: Tensor) -> None:
    """Takes the default generator back to where `get_rng_state` was called."""
    default_generator.set_state(new_state)
