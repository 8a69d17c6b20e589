"""Whatever is tested on the CPU elsewhere gives the same on a device, and stays there."""

import pytest

import proa
from tests.devices.conftest import some_quick
from tests.functions import test_against_torch as against_torch
from tests.lazy import test_equals_eager as lazy
from tests.lazy.conftest import assert_same, values

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# NumPy shares no memory with a device, and a tensor's text names its device.
DIFFERENT = {
    "points_rewritten_through_numpy",
    "numpy_sees_writes_at_once",
    "gradients_changed_before_they_are_read",
    "copies_and_pickles",
}


@pytest.fixture
def same_as_the_cpu():
    def compare(function):
        proa.manual_seed(0)
        expected = values(function())
        proa.manual_seed(0)
        with proa.device("pretend"):
            found = function()
        assert_same(values(found), expected)
        return found

    proa.set_default_dtype(proa.float64)
    yield compare
    proa.set_default_dtype(proa.float32)


@pytest.mark.parametrize("function", [x for x in lazy.CASES if x.id not in DIFFERENT])
def test_lazy_case(function, same_as_the_cpu):
    same_as_the_cpu(function)


@pytest.mark.parametrize("seed", some_quick(range(40), 8))
def test_random_programs(seed, same_as_the_cpu):
    same_as_the_cpu(lambda: lazy.random_program(seed))


ON_THE_CPU = ("x.device", "x.cpu()", "* np.ones")
SNIPPETS = [
    snippet
    for snippet in against_torch.ANY_BATCH + against_torch.FIXED_SHAPES
    if not any(part in snippet for part in ON_THE_CPU)
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("snippet", some_quick(SNIPPETS, 6))
def test_library_functions(snippet):
    with proa.device("pretend"):
        against_torch.test_values_dtypes_and_gradients(snippet)
