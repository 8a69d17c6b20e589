"""The ways to run a function of tensors. Inputs and results are PyTorch tensors."""

import zlib
from typing import NamedTuple

import pytest
import torch

import proa
from proa import _C_ops as ops
from proa.rules import dtypes

TO_TORCH = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
TO_PROA = {theirs: ours for ours, theirs in TO_TORCH.items()}


def to_proa(tensor):
    """On the same memory, with the same strides."""
    result = proa.from_dlpack(tensor.detach())
    result.requires_grad = tensor.requires_grad
    return result


def to_torch(tensor):
    return torch.from_dlpack(ops.detach(tensor))


def gradients(outputs, weights, variables):
    """Of the weighted sum of `outputs`, in whichever mode they are; None stands for zeros."""
    total = torch.sum if isinstance(variables[0], torch.Tensor) else ops.sum
    terms = [total(y * w) for y, w in zip(outputs, weights, strict=True) if y is not None]
    if total is ops.sum and variables[0]._symbol is not None:
        return list(proa.static.gradients(terms, variables)) if terms else [None] * len(variables)
    terms = [term for term in terms if term.requires_grad]
    if not terms:
        return [None] * len(variables)
    grad = torch.autograd.grad if total is torch.sum else proa.autograd.grad
    return list(grad(terms, variables, create_graph=True, allow_unused=True))


class Eager:
    def prepare(self, function, examples):
        """Gives a function that runs `function` on inputs with the examples' shapes and dtypes."""

        def run(inputs):
            return [y if y is None else to_torch(y) for y in function(*map(to_proa, inputs))]

        return run


class Static:
    def __init__(self, *backends, decomposed=False, symbolic=False):
        self.backends = backends
        self.decomposed = decomposed
        self.symbolic = symbolic

    def prepare(self, function, examples):
        from proa import static

        program = static.Program()
        with static.program_guard(program):
            results = function(*[self._declare(f"x{i}", x) for i, x in enumerate(examples)])
            # The executor gives NumPy arrays, which have no bfloat16.
            fetched = [
                ops.cast(y, proa.float32) if y.dtype is proa.bfloat16 else y
                for y in results
                if y is not None
            ]
        if self.decomposed:
            program = static.decompose(program)
            assert {op.type for op in program.ops} <= static.PRIMITIVES
        executor = static.Executor(backends=self.backends)

        def restore(declared, array):
            found = torch.from_numpy(array)
            assert self.symbolic or found.shape == tuple(declared.shape)
            if declared.dtype is proa.bfloat16:
                return found.bfloat16()
            assert found.dtype == TO_TORCH[declared.dtype]
            return found

        def run(inputs):
            feed = {f"x{i}": to_proa(x.detach()) for i, x in enumerate(inputs)}
            arrays = iter(executor.run(program, feed=feed, fetch_list=fetched))
            return [y if y is None else restore(y, next(arrays)) for y in results]

        return run

    def _declare(self, name, example):
        shape = [None if self.symbolic else size for size in example.shape]
        return proa.static.data(name, shape, TO_PROA[example.dtype])


MODES = {
    "eager": Eager(),
    "cpu": Static("cpu"),
    "decomposed": Static("cpu", decomposed=True),
    "symbolic": Static("cpu", symbolic=True),
    "jit": Static("jit", "cpu"),
    "opencl": Static("opencl", "cpu"),
    "xla": Static("xla"),
}


class Sample(NamedTuple):
    """How much is tested of a mode whose compiler is slow. `--every-case` lifts the second."""

    quick_share: float  # of the tests, which then take one case each
    full_cases: int  # of each test


SAMPLED = {
    "opencl": Sample(quick_share=0.008, full_cases=1),
    "xla": Sample(quick_share=0.015, full_cases=1),
}


def marks_of(mode, test):
    """`slow`, but for a seeded share of a sampled mode's tests."""
    draw = zlib.crc32(f"{test} {mode}".encode()) / 2**32
    return [pytest.mark.slow] * (mode in SAMPLED and draw >= SAMPLED[mode].quick_share)


def run(mode, function, *inputs):
    return MODES[mode].prepare(function, inputs)(inputs)
