import pytest

import proa
from proa import fx
from proa.nn import functional as F
from tests.pytorch_twins import assert_close


def swish(x):
    return x * proa.sigmoid(x)


def rewritten(function, pattern, replacement, count):
    traced = fx.symbolic_trace(function)
    assert len(fx.replace_pattern(traced, pattern, replacement)) == count
    traced.graph.lint()
    x = proa.randn(2, 3, dtype=proa.float64)
    assert_close(traced(x.clone()), function(x.clone()))
    return [node.name for node in traced.graph.nodes][1:-1]


def test_each_occurrence_is_replaced():
    names = rewritten(lambda x: swish(swish(x) + 1), swish, lambda x: F.silu(x), 2)
    assert names == ["silu", "add", "silu_1"]


def shares_its_middle(x):
    gate = proa.sigmoid(x)
    return x * gate + gate


def writes_in_between(x):
    gate = proa.sigmoid(x)
    x.add_(1)
    return x * gate


@pytest.mark.parametrize(
    "function", [shares_its_middle, writes_in_between, lambda x: x * proa.sigmoid(x + 1)]
)
def test_what_only_resembles_the_pattern_stays(function):
    rewritten(function, swish, lambda x: F.silu(x), 0)


def test_literals_must_match_and_parameters_may_be_literals():
    rewritten(lambda x: x * 2 + x * 3 + x * 2.0, lambda x: x * 2, lambda x: x + x, 1)
    rewritten(lambda x: x * 2 + x * 3, lambda x, k: x * k, lambda x, k: proa.mul(x, k), 2)


def test_occurrences_do_not_overlap():
    names = rewritten(lambda x: -(-(-x)), lambda x: -(-x), lambda x: x, 1)  # noqa: B002
    assert names == ["neg_2"]


def test_several_results_and_a_constant():
    def by_shift(x):
        return x.sin(), (x + proa.tensor(proa.pi / 2, dtype=proa.float64)).sin()

    rewritten(lambda x: x.sin() / x.cos(), lambda x: (x.sin(), x.cos()), by_shift, 1)


def test_functions_that_do_not_fit_are_refused():
    traced = fx.symbolic_trace(swish)
    with pytest.raises(ValueError, match="as many values"):
        fx.replace_pattern(traced, swish, lambda x, y: x)
    with pytest.raises(ValueError, match=r"does not use \[y\]"):
        fx.replace_pattern(traced, lambda x, y: -x, lambda x, y: x)
