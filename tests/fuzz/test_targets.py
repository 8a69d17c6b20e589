"""Keeps `make fuzz` honest: its seeds run, and so do some of their mutants."""

import contextlib
import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_mutants_get_past_the_headers(name, tmp_path):
    target, chance = TARGETS[name], random.Random(0)

    def runs(data):
        (path := tmp_path / f"input{target.suffix}").write_bytes(data)
        return bool(target.check(path))

    seeds, mutants = list(target.seeds()), []
    while len(mutants) < 100:
        with contextlib.suppress(Exception):
            mutants.append(target.mutate(chance.choice(seeds), chance, lambda part: part[::-1]))
    assert sum(map(runs, seeds)) >= 0.8 * len(seeds)
    assert 5 <= sum(map(runs, mutants)) <= 95
