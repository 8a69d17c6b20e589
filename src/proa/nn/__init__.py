"""Layers, losses and containers, spelled as in `torch.nn`."""

from proa.nn import functional, init, utils
from proa.nn._activations import (
    CELU,
    ELU,
    GELU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softmin,
    Softplus,
    Softsign,
    Tanh,
    Tanhshrink,
)
from proa.nn._containers import ModuleDict, ModuleList, ParameterList, Sequential
from proa.nn._convolution import Conv2d, ConvTranspose2d
from proa.nn._dropout import Dropout
from proa.nn._layers import Embedding, LayerNorm, Linear
from proa.nn._losses import CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from proa.nn._module import Module
from proa.nn._parameter import Parameter
from proa.nn._shapes import Flatten, Identity, Unflatten

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "SELU",
    "Conv2d",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "Identity",
    "L1Loss",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PReLU",
    "Parameter",
    "ParameterList",
    "ReLU",
    "ReLU6",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmin",
    "Softplus",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Unflatten",
    "functional",
    "init",
    "utils",
]
