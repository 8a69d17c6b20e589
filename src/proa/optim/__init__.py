"""Optimizers, spelled as in `torch.optim`.

`foreach`, `capturable` and `fused` are hints to PyTorch, which change no result.
"""

from proa.optim import lr_scheduler, swa_utils
from proa.optim._adagrad import Adadelta, Adagrad, RMSprop
from proa.optim._adam import Adam, AdamW
from proa.optim._adam_variants import Adamax, NAdam, RAdam
from proa.optim._lbfgs import LBFGS
from proa.optim._optimizer import Optimizer
from proa.optim._sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
