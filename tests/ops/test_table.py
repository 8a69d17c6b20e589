"""Every rule, in every mode, against PyTorch and finite differences. `-k tanh` tests one op.

To add an op, give it a row in tests/ops/rows.
"""

import contextlib
import functools
import itertools
import random
import re

import pytest
import torch

import proa
from proa import _C_ops as ops
from proa.ir import OPS
from proa.rules.types import Type
from tests.ops.cases import Case, repeated, specs_in
from tests.ops.modes import MODES, SAMPLED, marks_of, run
from tests.ops.rows import ROWS
from tests.ops.table import DTYPES, Drawn

NUMBERS = (True, 3, 1.5)
WHOLE = ("eager", "cpu")  # the kernel library, on which even a quick run takes every case


def for_ops(condition=lambda row: True):
    names = [name for name, row in ROWS.items() if condition(row)]

    def decorate(test):
        pairs = []
        for op, mode in itertools.product(names, MODES):
            marks = [pytest.mark.slow] * (ROWS[op].costly and mode not in WHOLE)
            marks += marks_of(mode, f"{test.__name__} {op}")
            pairs.append(pytest.param(op, mode, marks=marks))
        return pytest.mark.parametrize("op, mode", pairs)(test)

    return decorate


@pytest.fixture
def each(request, mode, full):
    """Gives all the cases, or a seeded few where the mode transforms or compiles."""

    def choose(cases, quick=1):
        if mode in WHOLE or request.config.getoption("--every-case"):
            return cases
        if full:
            limit = SAMPLED[mode].full_cases if mode in SAMPLED else len(cases)
        else:
            limit = 1 if mode == "jit" or mode in SAMPLED else quick
        if len(cases) <= limit:
            return cases
        return random.Random(cases[0].label + mode).sample(cases, limit)

    return choose


@contextlib.contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {case.label}")
        raise


def per_op(make_cases):
    """An op's modes run one after another, and share the oracles' work."""
    return functools.lru_cache(1)(lambda op: list(make_cases(ROWS[op])))


def test_every_rule_has_samples():
    assert {name for name, row in ROWS.items() if row.samples} == OPS.keys()


@per_op
def smooth_cases(row):
    return [Case(row, sample) for sample in row.samples]


@for_ops()
def test_values_and_derivatives(op, mode, each):
    for case in each(smooth_cases(op)):
        with naming(case):
            case.check(mode, strided=True, differences=case.row.differences)


@per_op
def singular_cases(row):
    for sample in row.singular:
        yield Case(row, sample, orders=row.singular_orders, singular=True)
        yield Case(row, sample, torch.float32, orders=1, singular=True)
    yield Case(row, row.samples[0], singular=True, layout=repeated)


@for_ops()
def test_singular_points(op, mode, each):
    for case in each(singular_cases(op)):
        with naming(case):
            case.check(mode)


@per_op
def dtype_cases(row):
    for dtype in DTYPES[:-1]:
        yield Case(row, row.samples[0], dtype, orders=3 if dtype == torch.float32 else 1)


def check_dtypes(case, mode):
    """A rule takes what PyTorch takes, less what its row lists. What more it takes is right."""
    try:
        found = run("eager", case.call, *case.tensors)
    except proa.DTypeError:
        assert case.values is None or {x.dtype for x in case.tensors} <= set(case.row.refuses)
        with pytest.raises(proa.DTypeError, match=f"^{case.row.op}: "):
            run(mode, case.call, *case.tensors)
        return
    if case.values is None:
        case.expect_as_in_wider_dtypes([y.dtype for y in found])
    case.check(mode)


@for_ops(lambda row: any(spec.dtype is None for spec in specs_in(row.samples[0])))
def test_dtypes(op, mode, each):
    for case in each(dtype_cases(op)):
        with naming(case):
            check_dtypes(case, mode)


def operand_positions(row):
    """Of an op that promotes, where its operands are."""
    if not (OPS[row.op].promote or row.op == "pow"):
        return []
    return [i for i, (_, type_) in enumerate(OPS[row.op].arguments) if type_ is Type.TENSOR]


@per_op
def promotion_cases(row):
    first, second = operand_positions(row)
    sample = row.samples[0]

    def case(left, right):
        # Some of PyTorch's derivatives fail on a boolean operand.
        has_bool = any(getattr(x, "dtype", None) == torch.bool for x in (left, right))
        arguments = (*sample[:first], left, right, *sample[second + 1 :])
        return Case(row, arguments, orders=0 if has_bool else 1)

    left, right = sample[first], sample[second]
    for a, b in itertools.permutations(DTYPES, 2):
        yield case(left.typed(a), right.typed(b))
        yield case(left.typed(a), Drawn((), right.domain, b))
    for dtype, number in itertools.product(DTYPES, NUMBERS):
        yield case(left.typed(dtype), number)
        yield case(number, right.typed(dtype))


@for_ops(lambda row: len(operand_positions(row)) == 2 and not row.op.endswith("_grad"))
def test_promotion(op, mode, each):
    for case in each(promotion_cases(op), quick=4):
        with naming(case):
            check_dtypes(case, mode)


@per_op
def in_place_cases(row):
    for sample, orders in itertools.product(row.samples, (3, 0)):
        plain = Case(row, sample)
        if isinstance(sample[0], Drawn) and plain.values[0].shape == sample[0].shape:
            yield Case(row, sample, orders=orders, in_place=True)


@for_ops(lambda row: hasattr(ops, f"{row.op}_"))
def test_in_place(op, mode, each):
    for case in each(in_place_cases(op)):
        with naming(case):
            case.check(mode)


@for_ops(lambda row: row.bad)
def test_bad_inputs(op, mode):
    for bad in ROWS[op].bad:
        case = Case(ROWS[op], bad.arguments)
        with naming(case):
            with pytest.raises(bad.error) as eager:
                run("eager", case.call, *case.tensors)
            assert re.match(f"{op}: .*{bad.cause}", str(eager.value))
            # A view is recorded as its primitives, which speak for it once the sizes are known.
            in_parts = mode == "symbolic" and OPS[op].kind == "view" and not OPS[op].is_primitive
            with pytest.raises((bad.error, proa.ShapeError) if in_parts else bad.error) as raised:
                run(mode, case.call, *case.tensors)
            # A program adds the user's line, and shows a size that is unknown as its symbol.
            message = str(raised.value).splitlines()[0]
            if mode == "decomposed" and re.match(f"(?!{op}:).*{bad.cause}", message):
                continue  # a fault in the values is met by one of the op's parts
            assert in_parts or message.startswith(f"{op}: ")
            assert mode == "symbolic" or message == str(eager.value)
