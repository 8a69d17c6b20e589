"""Optimizers, spelled as in `torch.optim`."""

from proa.optim._adam import Adam, AdamW
from proa.optim._lbfgs import LBFGS
from proa.optim._optimizer import Optimizer
from proa.optim._sgd import SGD

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer"]
