"""Switches for the libraries that PyTorch uses on GPUs. They can be set, and change nothing."""
