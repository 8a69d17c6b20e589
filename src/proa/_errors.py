"""Proa's own exceptions. Each is also the RuntimeError that PyTorch code expects to catch."""


class ShapeError(ValueError, RuntimeError):
    """An op's inputs have shapes that do not go together."""

    __module__ = "proa"


class DTypeError(TypeError, RuntimeError):
    """An op does not take its inputs' dtypes."""

    __module__ = "proa"


class LinAlgError(RuntimeError):
    """A matrix has no such factorisation or inverse."""

    __module__ = "proa.linalg"


class OutOfMemoryError(RuntimeError, MemoryError):
    """The host or a device has no room for a tensor."""

    __module__ = "proa"
