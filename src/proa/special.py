"""Special functions, by the names that SciPy and PyTorch give them."""

from proa._C_ops import erf, erfc, erfinv, expm1, log1p
from proa._C_ops import sigmoid as expit
from proa.functions._reductions import log_softmax, logsumexp, softmax
from proa.functions._special import (
    digamma,
    entr,
    exp2,
    logit,
    ndtr,
    polygamma,
    sinc,
    xlog1py,
    xlogy,
)
from proa.functions._special import digamma as psi
from proa.functions._special import lgamma as gammaln
from proa.functions._special import mvlgamma as multigammaln

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "log1p",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "polygamma",
    "psi",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]
