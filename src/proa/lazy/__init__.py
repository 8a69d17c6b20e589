"""Lazy tensors: eager code whose kernels wait, and then run together as a compiled program."""
