import collections
import itertools

import numpy as np
import pytest
import torch

import proa
from proa.utils import data
from tests.serialization.values import described

Point = collections.namedtuple("Point", "x y")


def same_as_pytorch(run):
    assert described(run(proa, data)) == described(run(torch, torch.utils.data))


def test_collation():
    def sample(lib, i):
        return {
            "tensor": lib.full((2,), i),
            "array": np.arange(3, dtype=np.float32) + i,
            "numbers": (i, i / 3, i > 0, np.int16(i), np.float64(i)),
            "point": Point([i, "a"], b"b"),
            "ordered": collections.OrderedDict(z=range(i, i + 2)),
        }

    same_as_pytorch(lambda lib, data: data.default_collate([sample(lib, i) for i in range(3)]))
    same_as_pytorch(lambda lib, data: data.default_convert(sample(lib, 1)))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:Length of IterableDataset")
def test_batches(drop_last, workers):
    # Local classes cannot be pickled, and from Python 3.14 on processes are not forked by default.
    options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}

    def run(lib, data):
        rows = data.TensorDataset(lib.arange(14.0).reshape(7, 2), lib.arange(7))

        class Doubled(data.Subset):
            def __getitem__(self, index):
                return super().__getitem__(index)[0] * 2

            if lib is torch:
                __getitems__ = None

        class Shares(data.IterableDataset):
            def __iter__(self):
                info = data.get_worker_info()
                return iter(range(100, 111) if info and info.id else range(4))

            def __len__(self):
                return 4

        datasets = [rows, data.Subset(rows, [6, 0, -1, 2]), rows + rows, Doubled(rows, [1, 2, 3])]
        loaders = [
            data.DataLoader(dataset, 3, drop_last=drop_last, **options)
            for dataset in [*datasets, Shares() + Shares()]
        ]
        loaders.append(data.DataLoader(Shares(), None, **options))
        loaders.append(data.DataLoader(rows, None, sampler=[[0, 1], [4]]))
        loaders.append(data.DataLoader(rows, batch_sampler=[[5, 1], [4]], collate_fn=len))
        return [(len(loader), list(loader)) for loader in loaders]

    same_as_pytorch(run)


@pytest.mark.parametrize("lengths", [[3, 8], [0.5, 0.3, 0.2], [1.0]])
def test_random_split(lengths):
    same_as_pytorch(lambda _, data: [len(part) for part in data.random_split(range(11), lengths)])
    first, again = (
        [i for part in data.random_split(range(11), lengths, proa.Generator()) for i in part]
        for _ in range(2)
    )
    assert first == again != sorted(first) == list(range(11))


@pytest.mark.parametrize(("size", "drop_last"), [(7, False), (7, True), (1, False)])
def test_distributed_shares(size, drop_last):
    same_as_pytorch(
        lambda _, data: [
            list(data.DistributedSampler(range(size), 3, rank, False, drop_last=drop_last))
            for rank in range(3)
        ]
    )


def test_shuffles_follow_the_seed_and_change_each_pass():
    def passes():
        proa.manual_seed(0)
        loader = data.DataLoader(range(30), 30, shuffle=True)
        return [next(iter(loader)).tolist() for _ in range(2)]

    first, second = passes()
    assert [first, second] == passes() and first != second
    assert sorted(first) == sorted(second) == list(range(30))
    assert sorted(data.SubsetRandomSampler([5, 9, 7])) == [5, 7, 9]
    counts = collections.Counter(data.RandomSampler(range(4), num_samples=10))
    assert sorted(counts.values()) == [2, 2, 3, 3]


def test_samplers_are_lazy():
    for sampler in (
        data.RandomSampler(range(3), replacement=True, num_samples=10**10),
        data.RandomSampler(range(3), num_samples=10**10),
        data.WeightedRandomSampler([1, 1, 1], 10**10),
    ):
        loader = data.DataLoader(range(3), 100, sampler=sampler)
        assert len(loader) == 10**8
        assert set(next(iter(loader)).tolist()) == {0, 1, 2}


def test_weighted_draws_follow_their_weights():
    proa.manual_seed(0)
    weights = [0, 1, 0, 3, 0]
    counts = np.bincount(list(data.WeightedRandomSampler(weights, 10_000)), minlength=5)
    assert counts[::2].sum() == 0 and abs(counts[3] - 7500) < 200
    sampler = data.WeightedRandomSampler(weights, 2, replacement=False)
    orders = collections.Counter(tuple(sampler) for _ in range(500))
    assert set(orders) == {(1, 3), (3, 1)} and abs(orders[3, 1] - 375) < 45


def test_submodules_have_pytorchs_names():
    from proa.utils.data.dataloader import DataLoader, default_collate
    from proa.utils.data.dataset import Dataset, random_split
    from proa.utils.data.sampler import SubsetRandomSampler

    for found in DataLoader, default_collate, Dataset, random_split, SubsetRandomSampler:
        assert found is getattr(proa.utils.data, found.__name__)


class Endless(data.IterableDataset):
    def __iter__(self):
        return itertools.count()


MISTAKES = {
    "batch_size must be an integer of at least 1, not 0": lambda: data.DataLoader([1], 0),
    "shuffle cannot be used with a sampler": lambda: data.DataLoader([1], 1, True, [0]),
    "shuffle cannot be used with an Iterable": lambda: data.DataLoader(Endless(), shuffle=True),
    "batch_size cannot be used with a batch_s": lambda: data.DataLoader([1], 2, batch_sampler=[]),
    "timeout cannot be used with num_workers=0": lambda: data.DataLoader([1], timeout=1),
    "batch_size cannot be changed": lambda: setattr(data.DataLoader([1]), "batch_size", 2),
    "the dataset is empty": lambda: data.DataLoader([], shuffle=True),
    "one first size": lambda: data.TensorDataset(proa.ones(2), proa.ones(3)),
    "index 2 is out of range": lambda: data.ConcatDataset([[1], [2]])[2],
    "add up to 3": lambda: data.random_split(range(3), [4, -1]),
    "a weight is nan": lambda: data.WeightedRandomSampler([1, np.nan], 1),
    "too few": lambda: data.WeightedRandomSampler([1, 0], 2, replacement=False),
    r"pad them.*\(1,\) and \(2,\)": lambda: data.default_collate([np.ones(1), np.ones(2)]),
    r"lengths \[1, 2\]": lambda: data.default_collate([[1], [1, 2]]),
    "the key 'b'": lambda: data.default_collate([{"a": 1}, {"a": 1, "b": 2}]),
    "type NoneType": lambda: data.default_collate([None]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises((LookupError, TypeError, ValueError), match=message):
        MISTAKES[message]()
