"""Why a file cannot be loaded."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager


class CheckpointError(pickle.UnpicklingError, RuntimeError):
    """A file cannot be loaded. The bases are what PyTorch code expects to catch."""

    __module__ = "proa.serialization"


class DamagedFileError(CheckpointError):
    """The file is truncated, or contradicts itself."""

    __module__ = "proa.serialization"


class ForeignFileError(CheckpointError):
    """The file is of a kind that `load` does not read."""

    __module__ = "proa.serialization"


class NewerFormatError(CheckpointError):
    """The file needs a later release of Proa."""

    __module__ = "proa.serialization"


class PickledObjectError(CheckpointError):
    """Loading the file would run code that it names."""

    __module__ = "proa.serialization"


def damaged(fault: str) -> DamagedFileError:
    return DamagedFileError(f"the file is damaged: {fault}")


def truncated(fault: str) -> DamagedFileError:
    return DamagedFileError(f"the file is truncated: {fault}")


@contextmanager
def parsing(part: str) -> Iterator[None]:
    """Reports as damage what Python raises over values of the wrong type or size."""
    try:
        yield
    except CheckpointError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged(f"{part} cannot be read ({type(error).__name__}: {error!s:.200})") from error
