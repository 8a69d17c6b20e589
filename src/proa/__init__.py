"""Proa: a deep-learning framework in which each operator is written once."""

from proa import autograd
from proa._C import Tensor, get_default_dtype, get_num_threads, set_default_dtype, set_num_threads
from proa._errors import DTypeError, ShapeError
from proa._exchange import from_dlpack, from_numpy, to_numpy
from proa._generated.functions import *
from proa._size import Size
from proa.autograd import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from proa.rules.dtypes import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

Tensor.numpy = to_numpy
