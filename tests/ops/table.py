"""What the rows of the table are written in."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import torch

INF, NAN = float("inf"), float("nan")


# A domain maps draws from (-2, 2) to where an op is smooth.
def anywhere(x):
    return x


def positive(x):
    return x.abs() + 0.25


def nonzero(x):
    return x + 0.25 * x.sign()


def unit(x):
    return x * 0.45


@dataclass(frozen=True)
class Drawn:
    """A random tensor argument. Without a dtype of its own, it takes each dtype in turn."""

    shape: tuple[int, ...]
    domain: Callable = anywhere
    dtype: torch.dtype | None = None

    def make(self, dtype, generator):
        dtype = self.dtype or dtype
        x = self.domain(torch.rand(self.shape, dtype=torch.float64, generator=generator) * 4 - 2)
        if dtype == torch.bool:
            return x > 0 if self.domain is anywhere else x != 0
        if dtype.is_floating_point:
            return x.to(dtype)
        whole = (x.abs() * 3).ceil()
        return (whole * x.sign() if dtype.is_signed else whole).to(dtype)

    def typed(self, dtype):
        return dataclasses.replace(self, dtype=dtype)


@dataclass(frozen=True)
class Given:
    """A tensor argument with these very elements."""

    elements: object
    dtype: torch.dtype | None = None

    def make(self, dtype, generator):
        return torch.tensor(self.elements, dtype=self.dtype or dtype)


def T(*shape, domain=anywhere, dtype=None):
    return Drawn(shape, domain, dtype)


def index(*shape, below, dtype=torch.int64):
    return Indices(shape, below, dtype)


@dataclass(frozen=True)
class Indices:
    shape: tuple[int, ...]
    below: int
    dtype: torch.dtype

    def make(self, dtype, generator):
        return torch.randint(self.below, self.shape, generator=generator).to(self.dtype)


TENSOR_SPECS = (Drawn, Given, Indices)


@dataclass(frozen=True)
class Bad:
    """Arguments that the op refuses, and a pattern for the cause in its message."""

    arguments: tuple
    error: type
    cause: str


@dataclass(frozen=True)
class Row:
    """One op. A sample is a tuple of the rule's arguments, and the first is the typical one."""

    op: str
    # The op in PyTorch, with the rule's arguments. None where PyTorch has nothing like it: then
    # the other modes are held to eager, which tests/test_kernels.py checks.
    reference: Callable | None
    samples: list[tuple]
    # Ties, kinks, zeros and infinities, where finite differences mean nothing.
    singular: list[tuple] = ()
    bad: list[Bad] = ()
    # Dtypes that PyTorch takes and the rule does not.
    refuses: tuple[torch.dtype, ...] = ()
    # How many orders PyTorch gets right at the singular points.
    singular_orders: int = 3
    # False where the gradient is by definition not the slope of the values.
    differences: bool = True
    # Whether the derivatives are so large that a quick run keeps to the kernel library.
    costly: bool = False
    # Set where the composite loops over a size. Programs of it are large and need that size, so
    # they stop at this order, and at the values if sizes are symbolic. Eager takes every order.
    unrolled_orders: int | None = None


INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
NON_FLOATS = (torch.bool, *INTEGERS)
DTYPES = (*NON_FLOATS, *FLOATS)


def slope_of(function):
    """The reference of a `_grad` op that takes the gradient and then the op's own arguments."""

    def reference(grad, input, *rest):
        dtype = torch.result_type(grad, input)
        grad, input = torch.broadcast_tensors(torch.as_tensor(grad, dtype=dtype), input)
        return torch.func.vjp(lambda x: function(x, *rest), input.to(dtype))[1](grad)[0]

    return reference


def joint_slopes(function, covered):
    """The reference of an op that `fast_for` declares, for the arguments at these positions."""

    def reference(grad, *rest):
        arguments, wanted = list(rest[: -len(covered)]), rest[-len(covered) :]
        if not grad.is_floating_point():
            raise TypeError("not a float")

        def slope(position):
            def call(x):
                return function(*arguments[:position], x, *arguments[position + 1 :])

            return torch.func.vjp(call, arguments[position])[1](grad)[0]

        pairs = zip(covered, wanted, strict=True)
        return tuple(slope(position) if asked else grad.new_zeros(0) for position, asked in pairs)

    return reference


def slopes_samples(samples, covered):
    """Each sample with all its gradients wanted, and the first also with just one of them."""
    everything = [(*s, *[s[position] is not None for position in covered]) for s in samples]
    return everything + [(*samples[0], *[p == only for p in covered]) for only in covered]
