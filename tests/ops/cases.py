"""Turns a row's sample into tensors, and holds a mode's values and derivatives to the oracles'."""

import functools
import zlib

import torch

from proa import _C_ops as ops
from tests.ops.modes import MODES, TO_TORCH, gradients, run
from tests.ops.table import TENSOR_SPECS, T

# By the narrowest float in a case. A derivative is several ops, each of which rounds.
VALUE_TOLERANCE = {
    torch.float64: 1e-13,
    torch.float32: 2e-6,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}
DERIVATIVE_TOLERANCE = {
    torch.float64: 1e-11,
    torch.float32: 5e-5,
    torch.float16: 1e-2,
    torch.bfloat16: 8e-2,
}
STEP = 1e-6


def substituted(arguments, tensors):
    """`arguments`, with each tensor spec replaced by the next of `tensors`."""
    return [
        next(tensors)
        if isinstance(argument, TENSOR_SPECS)
        else substituted(argument, tensors)
        if isinstance(argument, list)
        else argument
        for argument in arguments
    ]


def specs_in(arguments):
    flat = [item for a in arguments for item in (a if isinstance(a, list) else [a])]
    return [item for item in flat if isinstance(item, TENSOR_SPECS)]


def scattered(tensor):
    """The same elements, with reversed dimensions, gaps and an offset in memory."""
    reverse = list(reversed(range(tensor.ndim)))
    memory = torch.ones([2 * tensor.shape[d] + 1 for d in reverse], dtype=tensor.dtype)
    view = memory[(slice(1, None, 2),) * tensor.ndim].permute(reverse)
    return view.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def repeated(tensor):
    """The first slice along the first dimension, expanded to the whole with a stride of 0."""
    return tensor[:1].expand(tensor.shape) if tensor.ndim else tensor


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


class Case:
    """One call of an op, and its derivatives up to `orders`.

    Each order is the gradient of a weighted sum of the order below. From the second on, the first
    order's weights are variables too, which takes a formula's derivative in its `grad`.
    """

    def __init__(
        self,
        row,
        arguments,
        dtype=torch.float64,
        orders=3,
        *,
        in_place=False,
        singular=False,
        layout=None,
    ):
        self.row = row
        self.arguments = arguments
        self.in_place = in_place
        self.singular = singular
        self.label = f"{row.op}{'_' * in_place}{arguments} in {dtype}"
        self.generator = torch.Generator().manual_seed(zlib.crc32(row.op.encode()))
        made = [spec.make(dtype, self.generator) for spec in specs_in(arguments)]
        self.tensors = list(map(layout, made)) if layout else made
        self._orders = orders if row.reference else 0

    def call(self, *tensors):
        first, *rest = substituted(self.arguments, iter(tensors))
        if not self.in_place:
            return as_list(getattr(ops, self.row.op)(first, *rest))
        target = ops.clone(first)
        assert getattr(ops, f"{self.row.op}_")(target, *rest) is target
        return [target]

    def call_reference(self, *tensors):
        if self.row.reference is None:
            return run("eager", self.call, *tensors)
        arguments = substituted(self.arguments, iter(tensors))
        arguments = [TO_TORCH.get(a, a) if not isinstance(a, list) else a for a in arguments]
        results = as_list(self.row.reference(*arguments))
        return [results[0].to(tensors[0].dtype)] if self.in_place else results

    @functools.cached_property
    def values(self):
        """The reference's results, or None where PyTorch does not take these dtypes."""
        try:
            return self.call_reference(*self.tensors)
        except (RuntimeError, TypeError):
            return None

    def expect_as_in_wider_dtypes(self, dtypes):
        """For dtypes that the rule takes and PyTorch does not; checks the values alone."""
        try:
            wider = [x.double() if x.is_floating_point() else x.long() for x in self.tensors]
            results = self.call_reference(*wider)
        except (RuntimeError, TypeError):
            results = self.call_reference(*[x.double() for x in self.tensors])
        self.values = [y.to(dtype) for y, dtype in zip(results, dtypes, strict=True)]
        self.expected, self.orders = [self.values], 0

    @functools.cached_property
    def orders(self):
        has_floats = self.values and any(x.is_floating_point() for x in self.tensors)
        return self._orders if has_floats and self.values[0].is_floating_point() else 0

    @functools.cached_property
    def inputs(self):
        """The op's tensors, the first order's weight, and the weights of each further order."""
        if not self.orders:
            return self.tensors
        first = self._draw_like(self.values[0])
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in [*self.tensors, first]]
        variables = [x for x in leaves if x.requires_grad]
        return leaves + [self._draw_like(x) for _ in range(self.orders - 1) for x in variables]

    def _draw_like(self, tensor):
        return T(*tensor.shape).make(tensor.dtype, self.generator)

    @functools.cached_property
    def _variables(self):
        return [i for i, x in enumerate(self.inputs) if x.requires_grad]

    def _weights(self, inputs, order):
        if order == 1:
            return [inputs[len(self.tensors)]]
        count = len(self._variables)
        start = len(self.tensors) + 1 + (order - 2) * count
        return inputs[start : start + count]

    def _all_orders(self, call, *inputs):
        results = call(*inputs[: len(self.tensors)])
        variables = [inputs[i] for i in self._variables]
        below = results[:1]
        for order in range(1, self.orders + 1):
            wanted = variables[:-1] if order == 1 else variables
            below = gradients(below, self._weights(inputs, order), wanted)
            below += [None] * (len(variables) - len(below))
            results += below
        return results

    def _by_order(self, results):
        """Splits what `_all_orders` gives, and fills in the zeros."""
        variables = [self.inputs[i] for i in self._variables]
        start = len(results) - self.orders * len(variables)
        rest = iter(results[start:])
        return [results[:start]] + [
            [torch.zeros_like(x) if (y := next(rest)) is None else y.detach() for x in variables]
            for _ in range(self.orders)
        ]

    def runner(self, mode):
        prepared = MODES[mode].prepare(functools.partial(self._all_orders, self.call), self.inputs)
        return lambda inputs: self._by_order(prepared(inputs))

    @functools.cached_property
    def expected(self):
        return self._by_order(self._all_orders(self.call_reference, *self.inputs))

    @functools.cached_property
    def differences(self):
        """For each variable a random direction, and each order's slope along it."""
        eager = self.runner("eager")

        def totals(position, shift):
            moved = list(self.inputs)
            moved[position] = (moved[position].detach() + shift).requires_grad_()
            results = eager(moved)
            return [
                sum((y * w).sum().item() for y, w in zip(results[k], weights, strict=False))
                for k in range(self.orders)
                for weights in [self._weights(self.inputs, k + 1)]
            ]

        found = []
        for position in self._variables:
            direction = self._draw_like(self.inputs[position])
            ahead, behind = totals(position, STEP * direction), totals(position, -STEP * direction)
            found.append(
                (direction, [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)])
            )
        return found

    def check(self, mode, strided=False, differences=False):
        if mode != "eager" and self.row.unrolled_orders is not None:
            most = 0 if mode == "symbolic" else self.row.unrolled_orders
            if self.orders > most:
                return self._up_to(most).check(mode, strided, differences)
        runner = self.runner(mode)
        found = runner(self.inputs)
        self._compare(found, mode)
        if differences and self.orders:
            self._compare_with_differences(found)
        if strided:
            self._compare(runner([scattered(x) for x in self.inputs]), f"{mode}, not contiguous")

    def _up_to(self, orders):
        case = Case(self.row, self.arguments, orders=orders, singular=self.singular)
        case.tensors = self.tensors
        return case

    def _compare(self, found, how):
        floats = [x.dtype for x in self.tensors + self.values if x.is_floating_point()]
        for order, (ours, theirs) in enumerate(zip(found, self.expected, strict=True)):
            table = DERIVATIVE_TOLERANCE if order else VALUE_TOLERANCE
            tolerance = max((table[dtype] for dtype in floats), default=0)
            for position, (y, expected) in enumerate(zip(ours, theirs, strict=True)):
                name = f"order {order}, result {position}, {how}"
                expected = expected.detach()
                assert (y.shape, y.dtype) == (expected.shape, expected.dtype), name
                if self.singular and order:
                    # Whether 0 * inf or inf - inf turns up depends on how a formula is spelled.
                    y = torch.where(expected.isfinite(), y, expected)
                self._assert_close(y, expected, tolerance, name)

    def _assert_close(self, found, expected, tolerance, name):
        if expected.is_floating_point() and expected.numel():
            found, expected = found.double(), expected.double()
            # A sum's error goes with the size of its terms.
            scale = 1 if self.singular else max(1, expected.nan_to_num(0, 0, 0).abs().max().item())
            close = found.isclose(expected, tolerance, tolerance * scale, equal_nan=True)
        else:
            close = found == expected
        if not close.all():
            places = (~close).nonzero()[:8].tolist()
            wrong = f"{found[~close][:8].tolist()} for {expected[~close][:8].tolist()}"
            raise AssertionError(f"{name}: {wrong} at {places}")

    def _compare_with_differences(self, found):
        for position, (direction, slopes) in enumerate(self.differences):
            for order, slope in enumerate(slopes, 1):
                terms = found[order][position] * direction
                error = abs(terms.sum().item() - slope)
                scale = 1 + terms.abs().sum().item()
                assert error < 1e-6 * scale, f"order {order} is {error} off finite differences"
