"""Datasets, and loading them in batches. See docs/data.md."""

from proa.utils.data import dataloader as dataloader
from proa.utils.data import dataset as dataset
from proa.utils.data import distributed as distributed
from proa.utils.data import sampler as sampler
from proa.utils.data._collate import default_collate, default_convert
from proa.utils.data._dataloader import DataLoader
from proa.utils.data._dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from proa.utils.data._distributed import DistributedSampler
from proa.utils.data._sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from proa.utils.data._worker import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]
