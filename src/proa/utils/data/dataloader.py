"""The loader, and what else programs import from PyTorch's module of this name."""

from proa.utils.data._collate import default_collate, default_convert
from proa.utils.data._dataloader import DataLoader
from proa.utils.data._dataset import Dataset, IterableDataset
from proa.utils.data._sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler
from proa.utils.data._worker import get_worker_info

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
]
