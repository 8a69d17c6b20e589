"""Each module here defines a `SUITE`. They import a framework only where a case is built."""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks.suite import Suite

_found = [import_module(f"{__name__}.{module.name}").SUITE for module in iter_modules(__path__)]
SUITES: dict[str, Suite] = {suite.name: suite for suite in _found}
