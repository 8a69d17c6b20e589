"""ONNX models. `load` gives a trainable Module, and `proa.runtime.load` a network to deploy."""

from proa._extras import install_command as _install_command

try:
    import onnx as _onnx  # noqa: F401
    import onnx_ir as _onnx_ir  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        f"ONNX models need the package {_error.name}: {_install_command('onnx')}", name=_error.name
    ) from None

from proa.onnx import _network as _network  # what `runtime.load` hands a file to
from proa.onnx._errors import ModelError, UnsupportedError
from proa.onnx._export import TrainingMode, export
from proa.onnx._module import load

__all__ = ["ModelError", "TrainingMode", "UnsupportedError", "export", "load"]
