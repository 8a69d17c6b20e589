"""Runs ops on OpenCL alone, in the manner of a CPU device and in that of a GPU."""

import itertools

import pytest
import torch

import proa
from tests.opencl.devices import backend_like
from tests.ops.modes import Eager, Static

NAN, INF = float("nan"), float("inf")
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float64, *HALVES]
ALL_DTYPES = [*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow, id=str(value)) for value in values]


def draw(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    if dtype.is_floating_point:
        return values.to(dtype)
    return values > 0 if dtype is torch.bool else (values * 40).long().to(dtype)


def draw_tied(*shape, dtype=torch.float32):
    """With many equal elements, and if the dtype has them, both zeros, infinities and NaN."""
    if not dtype.is_floating_point:
        return draw(*shape, dtype=dtype)
    choices = torch.tensor([-2, -1, -0.0, 0, 0.5, 1, 2] * 9 + [INF, -INF, NAN], dtype=dtype)
    return choices[indices(len(choices), *shape)]


def indices(size, *shape):
    return torch.randint(size, shape, generator=torch.Generator().manual_seed(size))


class Device:
    def __init__(self, kind):
        self.kind = kind

    def run(self, function, *inputs):
        """`function` gives a list."""
        return Static(backend_like(self.kind)).prepare(function, inputs)(inputs)

    def check_equals_cpu(self, function, *inputs):
        expected = Eager().prepare(function, inputs)(inputs)
        found = self.run(function, *inputs)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
        return found

    def check_close(self, ours, theirs, *inputs):
        """Against PyTorch in float64, within a few roundings of the largest result."""
        found = self.run(ours, *inputs)
        expected = theirs(*[x.double() if x.is_floating_point() else x for x in inputs])
        for mine, exact in zip(found, expected, strict=True):
            finite = exact[exact.isfinite()].abs()
            unit = torch.finfo(mine.dtype).eps * (1 if mine.dtype in HALVES else 16)
            scale = max(finite.max().item(), 1) if finite.numel() else 1
            torch.testing.assert_close(
                mine.double(), exact, rtol=0, atol=unit * scale, equal_nan=True
            )

    def check_with_gradients(self, ours, theirs, *inputs):
        """The result, and its gradient by each input of floats."""
        dtype = inputs[0].dtype
        weight = (
            draw(*theirs(*[x.double() if x.is_floating_point() else x for x in inputs]).shape) + 0.5
        )

        def with_ours(weight, *inputs):
            out = ours(*inputs)
            variables = [x for x in inputs if x.dtype.is_floating_point]
            return [out, *proa.static.gradients([(out * weight).sum()], variables)]

        def with_theirs(weight, *inputs):
            variables = [x.requires_grad_() for x in inputs if x.is_floating_point()]
            out = theirs(*inputs)
            return [out.detach(), *torch.autograd.grad(out, variables, weight)]

        self.check_close(with_ours, with_theirs, weight.to(dtype), *[x.clone() for x in inputs])

    def check_fails_as_cpu(self, function, *inputs):
        with pytest.raises(Exception) as expected:
            Static("cpu").prepare(function, inputs)(inputs)
        with pytest.raises(expected.type) as found:
            self.run(function, *inputs)
        assert str(found.value) == str(expected.value)


def on_devices(*dtypes, simulated=True):
    """Gives a test its `device`, and if there are `dtypes` a `dtype`, which is float32 or those.

    Each variant costs a build, so the kinds take turns at the dtypes. A test that is too large for
    Oclgrind, or has a kernel that it cannot load, is not `simulated`, and is slow.
    """
    cases = [("gpu", torch.float32), ("cpu", torch.float32)]
    cases += zip(itertools.cycle(["gpu", "cpu"]), dtypes)
    params = [
        pytest.param(
            Device(kind),
            *[dtype] * bool(dtypes),
            id=kind + f"-{dtype}" * bool(dtypes),
            marks=[pytest.mark.slow] * (turn > 0 or not simulated)
            + [pytest.mark.oclgrind] * simulated,
        )
        for turn, (kind, dtype) in enumerate(cases)
    ]
    return pytest.mark.parametrize(("device", "dtype")[: 1 + bool(dtypes)], params)
