"""The table: a row for each rule, in a file for each family."""

from importlib import import_module
from pkgutil import iter_modules

_families = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
ROWS = {row.op: row for family in _families for row in getattr(family, "ROWS", ())}
