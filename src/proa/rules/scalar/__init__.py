"""Scalar maths, written once over a tracing number and printed by every code generator."""

from .program import Elementwise, Fault, Instruction, ScalarProgram
from .tracer import Operand, Value, trace

__all__ = ["Elementwise", "Fault", "Instruction", "Operand", "ScalarProgram", "Value", "trace"]
