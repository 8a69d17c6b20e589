"""`vmap` of every rule, with each subset of its tensors mapped, against a loop over examples."""

import itertools
import random

import pytest
import torch

import proa
from proa.ir import OPS
from tests.ops.cases import Case, specs_in
from tests.ops.modes import run
from tests.ops.rows import ROWS
from tests.ops.table import Drawn

# Unlike most sizes in the samples, so that a batch axis in the wrong place does not fit.
BATCH = 7


def subsets(count):
    """All of them, or of many tensors a seeded few and the whole."""
    every = [flags for flags in itertools.product((False, True), repeat=count) if any(flags)]
    return every if count <= 4 else [*random.Random(count).sample(every, 2), every[-1]]


def check(case, flags):
    batches = [
        torch.stack([spec.make(tensor.dtype, case.generator) for _ in range(BATCH)])
        if is_mapped
        else tensor
        for spec, tensor, is_mapped in zip(
            specs_in(case.arguments), case.tensors, flags, strict=True
        )
    ]

    def looped(*tensors):
        examples = [
            case.call(*[x[i] if mapped else x for x, mapped in zip(tensors, flags, strict=True)])
            for i in range(BATCH)
        ]
        return [proa.stack(results) for results in zip(*examples, strict=True)]

    mapped = proa.func.vmap(case.call, tuple(0 if x else None for x in flags))
    try:
        expected = run("eager", looped, *batches)
    except proa.DTypeError:  # an elementwise op that does not promote
        with pytest.raises(proa.DTypeError):
            run("eager", mapped, *batches)
        return
    torch.testing.assert_close(
        run("eager", mapped, *batches),
        expected,
        equal_nan=True,
        msg=lambda message: f"{case.label}, mapping {flags}: {message}",
    )


def samples_of(row):
    yield from row.samples
    if OPS[row.op].kind in ("elementwise", "predicate"):
        # A 0-d tensor counts for less in promotion than a batch of them would.
        typical = row.samples[0]
        for position, spec in enumerate(typical):
            if isinstance(spec, Drawn) and spec.dtype is None:
                narrow = [
                    x.typed(x.dtype or torch.float32) if isinstance(x, Drawn) else x
                    for x in typical
                ]
                yield (*narrow[:position], Drawn((), spec.domain), *narrow[position + 1 :])


# A generator's state cannot be mapped; tests/capture/test_func.py covers `randomness`.
MAPPABLE = [op for op, row in ROWS.items() if specs_in(row.samples[0]) and OPS[op].kind != "random"]


@pytest.mark.parametrize("op", MAPPABLE)
def test_vmap_equals_a_loop(op, full):
    for sample in ROWS[op].samples[:1] if ROWS[op].costly and not full else samples_of(ROWS[op]):
        case = Case(ROWS[op], sample)
        for flags in subsets(len(case.tensors)):
            check(case, flags)
