"""The sampler that gives each process its share of a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sized

from proa.distributed._groups import member_of
from proa.functions import Generator, randperm
from proa.utils.data._arguments import checked_count
from proa.utils.data._sampler import Sampler


class DistributedSampler(Sampler[int]):
    """Share number `rank` of `num_replicas` equal ones. Call `set_epoch` before each pass.

    To make the shares equal, the first samples come again, or with `drop_last` the last are left
    out. `num_replicas` and `rank` default to those of the default process group.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = member_of("DistributedSampler", None).size()
        if rank is None:
            rank = member_of("DistributedSampler", None).rank()
        self.num_replicas = checked_count("DistributedSampler", "num_replicas", num_replicas)
        self.rank = checked_count("DistributedSampler", "rank", rank, least=0)
        if self.rank >= self.num_replicas:
            raise ValueError(f"DistributedSampler: rank {rank} is not below {num_replicas}")
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle, which is the same in every process."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        stream = Generator().manual_seed(self.seed + self.epoch)
        order = (
            randperm(size, generator=stream, device="cpu").numpy() if self.shuffle else range(size)
        )
        positions = range(self.rank, self.total_size, self.num_replicas)
        return (int(order[position % size]) for position in positions)

    def __len__(self) -> int:
        return self.num_samples
