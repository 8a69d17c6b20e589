"""ONNX models. `load` gives a trainable Module, and `proa.runtime.load` a network to deploy."""

import typing as _typing

from proa._extras import install_command as _install_command

__all__ = ["ModelError", "TrainingMode", "UnsupportedError", "export", "load"]

try:
    import onnx as _onnx  # noqa: F401
    import onnx_ir as _onnx_ir  # noqa: F401
except ModuleNotFoundError as _error:
    _lacking = _error.name

    # The error waits for a use: `help(proa)` and many a PyTorch script only import this package.
    if not _typing.TYPE_CHECKING:

        def __getattr__(name: str) -> _typing.NoReturn:
            if name not in (*__all__, "_load_network"):
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            remedy = _install_command("onnx")
            raise ModuleNotFoundError(
                f"ONNX models need the package {_lacking}: {remedy}", name=_lacking
            )

else:
    from proa.onnx._errors import ModelError, UnsupportedError
    from proa.onnx._export import TrainingMode, export
    from proa.onnx._module import load
    from proa.onnx._network import load_network as _load_network  # noqa: F401 (for runtime.load)
