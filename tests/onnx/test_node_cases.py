"""ONNX's own node tests: each passes, or is refused as unsupported."""

import pytest

from proa.onnx import UnsupportedError
from tests.onnx.node_cases import all_cases, check_module, check_network, sampled_cases


def refused_among(cases, check):
    refused = []
    for case in cases:
        try:
            check(case)
        except UnsupportedError:
            refused.append(case.name)
        except Exception as error:
            error.add_note(f"in {case.name}")
            raise
    return refused


def test_a_sample_passes_with_generated_kernels():
    cases = sampled_cases(seed=0, families=30, count=60)
    assert len(refused_among(cases, lambda case: check_network(case, ("jit", "cpu")))) <= 6


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", [lambda case: check_network(case, ("cpu",)), check_module], ids=["network", "module"]
)
def test_nearly_all_pass_and_the_rest_are_refused(check):
    refused = refused_among(all_cases(), check)
    assert len(refused) <= 0.03 * len(all_cases()), refused
