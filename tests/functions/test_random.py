import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import proa
from proa import static

COUNT = 20000

# A draw, then its distribution's least value, greatest value, mean and standard deviation.
DRAWS = {
    "rand": (lambda: proa.rand(COUNT), 0, 1, 0.5, 12**-0.5),
    "rand_like": (lambda: proa.rand_like(proa.empty(COUNT).double()), 0, 1, 0.5, 12**-0.5),
    "randn": (lambda: proa.randn((COUNT,)), -9, 9, 0, 1),
    "randn_like": (lambda: proa.randn_like(proa.empty(COUNT)), -9, 9, 0, 1),
    "randint": (lambda: proa.randint(2, (COUNT,)), 0, 1, 0.5, 0.5),
    "randint low": (lambda: proa.randint(-1, 2, size=[COUNT]), -1, 1, 0, (2 / 3) ** 0.5),
    "randint high": (lambda: proa.randint(high=2, size=(COUNT,)), 0, 1, 0.5, 0.5),
    "randint_like": (lambda: proa.randint_like(proa.empty(COUNT), 4, 6), 4, 5, 4.5, 0.5),
    "normal": (lambda: proa.normal(3, 2, (COUNT,)), -20, 20, 3, 2),
    "normal tensors": (lambda: proa.normal(proa.ones(COUNT), proa.tensor([2.0])), -20, 20, 1, 2),
    "bernoulli": (lambda: proa.bernoulli(proa.full((COUNT,), 0.2)), 0, 1, 0.2, 0.4),
    "uniform_": (lambda: proa.empty(COUNT).uniform_(-3, 1), -3, 1, -1, 4 * 12**-0.5),
    "normal_": (lambda: proa.empty(COUNT).normal_(std=0.5), -5, 5, 0, 0.5),
    "bernoulli_": (lambda: proa.empty(COUNT, dtype=proa.int8).bernoulli_(0.8), 0, 1, 0.8, 0.4),
    "random_": (lambda: proa.empty(COUNT).random_(2), 0, 1, 0.5, 0.5),
    "random_ all": (lambda: proa.empty(COUNT, dtype=proa.uint8).random_(), 0, 255, 127.5, 73.9),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distributions_and_seeding(name):
    draw, least, greatest, mean, deviation = DRAWS[name]
    proa.manual_seed(1)
    first, second = draw(), draw()
    values = first.double().numpy()
    assert values.shape == (COUNT,) and least <= values.min() and values.max() <= greatest
    assert values.mean() == pytest.approx(mean, abs=4 * deviation / COUNT**0.5)
    assert values.std() == pytest.approx(deviation, rel=0.03)
    proa.manual_seed(1)
    assert proa.equal(draw(), first) and not proa.equal(second, first)


def test_uniform_never_rounds_up_to_its_end():
    assert proa.empty(COUNT, dtype=proa.bfloat16).uniform_(1, 2).max() < 2


def test_an_empty_range_is_refused():
    with pytest.raises(ValueError, match="random_"):
        proa.empty(2).random_(0)


def test_randperm_shuffles():
    order = proa.randperm(100).tolist()
    assert order != sorted(order) == list(range(100))


def test_generators_are_independent_and_can_be_restored():
    generator = proa.Generator().manual_seed(2**64 - 3)
    assert generator.initial_seed() == 2**64 - 3
    default, state = proa.get_rng_state(), generator.get_state()
    twins = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    first = proa.rand(4, generator=generator)
    for twin in [*twins, generator.set_state(state)]:
        assert proa.equal(proa.rand(4, generator=twin), first)
    assert proa.equal(proa.get_rng_state(), default)
    expected = proa.rand(4)
    proa.set_rng_state(default)
    assert proa.equal(proa.rand(4), expected)
    assert proa.seed() == proa.initial_seed() != proa.seed()


def test_threads_never_draw_the_same_numbers():
    def first_draw(_):
        return proa.rand(COUNT, dtype=proa.float64)[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(first_draw, range(200)))) == 200


@pytest.mark.parametrize("seeds_itself", [False, True])
def test_a_program_draws_what_eager_code_does(seeds_itself):
    def draw():
        if seeds_itself:
            proa.manual_seed(7)
        return [proa.randn(3), proa.empty(2).uniform_(), proa.rand(2, generator=proa.Generator())]

    proa.manual_seed(3)
    expected = [draw(), draw()]
    proa.manual_seed(3)
    program = static.Program()
    with static.program_guard(program):
        fetches = draw()
    for tensors in expected:
        arrays = static.Executor(backends=("cpu",)).run(program, feed={}, fetch_list=fetches)
        for array, tensor in zip(arrays, tensors, strict=True):
            np.testing.assert_array_equal(array, tensor)


@pytest.mark.parametrize("rate", [0.3, 9.9, 10, 37.5, 2000])
def test_poisson_draws_follow_the_distribution(rate):
    proa.manual_seed(0)
    draws = proa.poisson(proa.full((40_000,), float(rate))).numpy().astype(int)
    counts = np.bincount(draws)
    chances = [math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in range(len(counts))]
    assert np.abs(np.cumsum(counts / len(draws) - chances)).max() < 0.01


def test_poisson_rates_at_the_edge():
    assert proa.poisson(proa.zeros(3)).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="poisson: a rate is negative"):
        proa.poisson(proa.tensor([-1.0]))
