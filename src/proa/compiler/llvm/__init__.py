"""Prints the loop IR as explicit vector LLVM IR, and turns that into machine code."""

from proa.compiler.llvm._link import Linked, link
from proa.compiler.llvm._native import host_target

__all__ = ["Linked", "host_target", "link"]
