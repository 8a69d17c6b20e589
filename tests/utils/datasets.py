"""Datasets for worker processes, in a module that is quick to import."""

import os
import random
import time

import numpy as np

import proa
from proa.utils import data


class Computed(data.Dataset):
    def __init__(self, function, size):
        self.function = function
        self.size = size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


class Counting(data.Dataset):
    def __init__(self, counter):
        self.counter = counter

    def __getitem__(self, index):
        with self.counter.get_lock():
            self.counter.value += 1
        return proa.full((2,), float(index))

    def __len__(self):
        return 20


class DiesOnArrival(Computed):
    def __reduce__(self):
        return os._exit, (3,), bytes(1_000_000)


def draws(index):
    return proa.rand(()).item(), random.random(), np.random.rand()


def process(index):
    return os.getpid()


def slow_start(index):
    time.sleep(0.3 if index == 0 else 0)
    return index
