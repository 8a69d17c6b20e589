"""Programs as plain data, which a `.proa` file holds as JSON. docs/files.md gives the format."""

from proa.ir._file.reading import ProgramReader
from proa.ir._file.writing import ProgramWriter

__all__ = ["ProgramReader", "ProgramWriter"]
