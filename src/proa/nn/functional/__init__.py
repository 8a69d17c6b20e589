"""The layers' computations as functions, spelled as in `torch.nn.functional`."""

from proa._generated import functional as _rules
from proa._generated.functional import *  # noqa: F403
from proa.functions._calls import make_interceptable as _make_interceptable
from proa.nn.functional._activations import (
    celu,
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softmin,
    softsign,
    tanhshrink,
)
from proa.nn.functional._convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from proa.nn.functional._dropout import dropout
from proa.nn.functional._embedding import embedding
from proa.nn.functional._losses import cross_entropy, l1_loss, mse_loss, nll_loss
from proa.nn.functional._padding import pad

__all__ = [
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "l1_loss",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "mse_loss",
    "nll_loss",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "silu",
    "softmax",
    "softmin",
    "softsign",
    "tanhshrink",
]
__all__ += _rules.__all__
_make_interceptable(globals())
