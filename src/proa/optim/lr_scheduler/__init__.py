"""Schedules for the learning rate, spelled as in `torch.optim.lr_scheduler`.

Step a scheduler outside a compiled function. The program takes the new rate as an input, so
nothing is compiled again.
"""

from proa.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from proa.optim.lr_scheduler._cosines import CosineAnnealingLR, CosineAnnealingWarmRestarts
from proa.optim.lr_scheduler._cyclic import CyclicLR
from proa.optim.lr_scheduler._factors import (
    ConstantLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from proa.optim.lr_scheduler._lambdas import LambdaLR, MultiplicativeLR
from proa.optim.lr_scheduler._one_cycle import OneCycleLR
from proa.optim.lr_scheduler._plateau import ReduceLROnPlateau
from proa.optim.lr_scheduler._scheduler import LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler  # the name in older PyTorch, which many programs still subclass
