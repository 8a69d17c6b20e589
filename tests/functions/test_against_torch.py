import numpy as np
import pytest
import torch

import proa
from proa import static
from tests.functions import cases, more_cases
from tests.functions.cases import INPUTS, evaluate, names_in

# PyTorch warns about some of the snippets, and NumPy about PyTorch.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:__array:DeprecationWarning")

ANY_BATCH = cases.ANY_BATCH + more_cases.ANY_BATCH + more_cases.DATA_SHAPED
FIXED_SHAPES = cases.FIXED_SHAPES + more_cases.FIXED_SHAPES

TOLERANCES = {"float64": 1e-12, "float32": 1e-6}


def tensors_for(snippet, lib):
    return {
        name: lib.tensor(INPUTS[name], requires_grad=INPUTS[name].dtype == np.float64)
        for name in names_in(snippet)
    }


def leaves(result):
    if isinstance(result, tuple | list):
        return [len(result), *(leaf for item in result for leaf in leaves(item))]
    return [result]


def assert_same(actual, expected):
    if not isinstance(expected, torch.Tensor):
        assert type(actual) is type(expected) and actual == expected
        return
    actual = actual.numpy(force=True) if isinstance(actual, proa.Tensor) else actual
    expected = expected.numpy(force=True)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if tolerance := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def gradients(lib, output, inputs):
    weights = lib.tensor(np.cos(np.arange(output.numel())).reshape(output.shape)).to(output.dtype)
    return lib.autograd.grad(output, inputs, weights, retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("snippet", ANY_BATCH + FIXED_SHAPES + cases.READING)
def test_values_dtypes_and_gradients(snippet):
    ours, theirs = tensors_for(snippet, proa), tensors_for(snippet, torch)
    results = leaves(evaluate(snippet, proa, ours)), leaves(evaluate(snippet, torch, theirs))
    names = [name for name, tensor in theirs.items() if tensor.requires_grad]
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)
        if not isinstance(expected, torch.Tensor):
            continue
        assert actual.requires_grad == expected.requires_grad
        if expected.requires_grad:
            found = gradients(proa, actual, [ours[name] for name in names])
            wanted = gradients(torch, expected, [theirs[name] for name in names])
            for pair in zip(found, wanted, strict=True):
                assert_same(*pair)


@pytest.mark.parametrize(
    ("snippet", "batch"),
    [(snippet, "batch") for snippet in ANY_BATCH] + [(snippet, 4) for snippet in FIXED_SHAPES],
)
def test_under_a_recorder(snippet, batch):
    feed = {name: INPUTS[name] for name in names_in(snippet)}
    program = static.Program()
    with static.program_guard(program):
        symbols = {
            name: static.data(
                name,
                [batch, *array.shape[1:]] if array.shape[:1] == (4,) else array.shape,
                getattr(proa, array.dtype.name),
            )
            for name, array in feed.items()
        }
        results = leaves(evaluate(snippet, proa, symbols))
    fetches = [result for result in results if isinstance(result, proa.Tensor)]
    arrays = iter(static.Executor(backends=("cpu",)).run(program, feed=feed, fetch_list=fetches))
    expected = leaves(evaluate(snippet, torch, tensors_for(snippet, torch)))
    for result, wanted in zip(results, expected, strict=True):
        assert_same(next(arrays) if isinstance(result, proa.Tensor) else result, wanted)


@pytest.mark.parametrize(("snippet", "name", "kind"), cases.ERRORS + more_cases.ERRORS)
def test_errors_name_the_function(snippet, name, kind):
    with pytest.raises(kind, match=rf"^{name}: (?!\w+: )"):
        evaluate(snippet, proa, tensors_for(snippet, proa))
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError, OverflowError)):
        evaluate(snippet, torch, tensors_for(snippet, torch))


@pytest.mark.parametrize(("snippet", "kind"), cases.REFUSED)
def test_what_is_not_supported_is_refused(snippet, kind):
    with pytest.raises(kind, match=r"not supported|cannot be removed|ambiguous"):
        evaluate(snippet, proa, tensors_for(snippet, proa))


@pytest.mark.parametrize(
    "snippet",
    cases.lines("""
        f
        n
        m
        s.detach()
        f * 1e5
        f.round()
        f[:0]
        n[0, :0]
        n.int()
        c.float().detach()
        v
        lib.tensor([nan, -inf, 0, 12.5])
        lib.tensor([nan, 1])
        lib.arange(30.0) / 7
        lib.arange(2000)
        lib.arange(2400.0).view(8, 3, 100)
        lib.ones(2, dtype=lib.bfloat16)
    """),
)
def test_printing(snippet):
    actual, expected = (evaluate(snippet, lib, tensors_for(snippet, lib)) for lib in (proa, torch))
    assert repr(actual).replace("proa.", "torch.") == repr(expected)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "uint8", "int64"])
def test_limits(name):
    kind, fields = ("finfo", "eps tiny resolution") if "float" in name else ("iinfo", "")
    actual, expected = (getattr(lib, kind)(getattr(lib, name)) for lib in (proa, torch))
    for field in ["bits", "min", "max", "dtype", *fields.split()]:
        assert getattr(actual, field) == getattr(expected, field)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["arcsinh", "arccosh", "arctanh"])
def test_inverse_hyperbolics_over_the_whole_range(name, dtype):
    limits = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(limits.tiny), np.log(limits.max) - 1, 3000))
    x = np.concatenate([sizes, 1 + sizes, 1 - sizes, -sizes, [0, np.inf, -np.inf, np.nan]])
    x = x.astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    actual = getattr(proa, name)(proa.tensor(x)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=4 * limits.eps)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys_read_and_assigned(seed):
    rng = np.random.default_rng(seed)
    choices = [
        lambda: int(rng.integers(-3, 3)),
        lambda: slice(*rng.choice([None, -5, -1, 0, 1, 2, 9], 2), rng.choice([None, 1, 2])),
        lambda: rng.integers(-3, 3, [(6,), (2, 1), (1,)][rng.integers(3)]),
        lambda: None,
    ]
    for _ in range(100):
        key = [choices[rng.integers(4)]() for _ in range(rng.integers(1, 5))]
        key.insert(rng.integers(len(key) + 1), ...)
        key = tuple(key)
        data = rng.standard_normal((3, 4, 5, 3))
        ours, theirs = proa.tensor(data), torch.tensor(data)
        assert_same(ours[key], theirs[key])
        shape = theirs[key].shape
        value = rng.standard_normal(shape[rng.integers(len(shape) + 1) :])
        ours[key], theirs[key] = proa.tensor(value), torch.tensor(value)
        assert_same(ours, theirs)
