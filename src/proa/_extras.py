"""The commands that install optional dependencies."""

# Packages are named one by one, since `pip install proa[...]` would look for Proa on an index.
_PACKAGES = {
    "mpi": "mpi4py",
    "onnx": "onnx onnx-ir",
    "opencl": "pyopencl",
    "plot": "matplotlib",
    "pocl": "pyopencl pocl-binary-distribution",
    "xla": "jax",
}


def install_command(extra: str) -> str:
    return f"pip install {_PACKAGES[extra]}"
