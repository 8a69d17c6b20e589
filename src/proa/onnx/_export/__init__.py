"""Writes programs as ONNX models. Importing a module of forms registers them."""

from proa.onnx._export import (  # noqa: F401
    control,
    convolutions,
    elementwise,
    layers,
    maths,
    movement,
    recurrent,
    reductions,
)
from proa.onnx._export.api import TrainingMode, export

__all__ = ["TrainingMode", "export"]
