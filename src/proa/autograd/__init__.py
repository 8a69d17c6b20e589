"""Derivatives of any order, spelled as in `torch.autograd`."""

from proa.autograd import functional, graph
from proa.autograd._anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from proa.autograd._backward import backward, grad
from proa.autograd._context import FunctionCtx
from proa.autograd._function import Function, once_differentiable
from proa.autograd._grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from proa.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
from proa.autograd._hooks import queue_callback

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_anomaly_enabled",
    "is_grad_enabled",
    "no_grad",
    "once_differentiable",
    "queue_callback",
    "set_detect_anomaly",
    "set_grad_enabled",
]
