"""Library functions: plain Python over the ops, so that they work in every mode.

Users reach them as `proa.<name>`, or as methods. A module's `__all__` lists those in `proa`.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from proa.functions import (
    _arithmetic,
    _arranging,
    _casts,
    _comparison,
    _creation,
    _data,
    _decompositions,
    _devices,
    _dtypes,
    _einsum,
    _generators,
    _methods,
    _movement,
    _printing,
    _products,
    _random,
    _reductions,
    _running,
    _samplers,
    _scattering,
    _selection,
    _shapes,
    _solving,
    _sorting,
    _special,
    _statistics,
    _views,
)
from proa.functions._arithmetic import *
from proa.functions._arranging import *
from proa.functions._casts import *
from proa.functions._comparison import *
from proa.functions._creation import *
from proa.functions._data import *
from proa.functions._decompositions import *
from proa.functions._devices import *
from proa.functions._dtypes import *
from proa.functions._einsum import *
from proa.functions._generators import *
from proa.functions._movement import *
from proa.functions._printing import *
from proa.functions._products import *
from proa.functions._random import *
from proa.functions._reductions import *
from proa.functions._running import *
from proa.functions._samplers import *
from proa.functions._scattering import *
from proa.functions._selection import *
from proa.functions._shapes import *
from proa.functions._solving import *
from proa.functions._sorting import *
from proa.functions._special import *
from proa.functions._statistics import *
from proa.functions._views import *

# Type checkers follow the star imports, but not a computed list.
if not TYPE_CHECKING:
    __all__ = [
        *_arithmetic.__all__,
        *_arranging.__all__,
        *_casts.__all__,
        *_comparison.__all__,
        *_creation.__all__,
        *_data.__all__,
        *_decompositions.__all__,
        *_devices.__all__,
        *_dtypes.__all__,
        *_einsum.__all__,
        *_generators.__all__,
        *_movement.__all__,
        *_printing.__all__,
        *_products.__all__,
        *_random.__all__,
        *_reductions.__all__,
        *_running.__all__,
        *_samplers.__all__,
        *_scattering.__all__,
        *_selection.__all__,
        *_shapes.__all__,
        *_solving.__all__,
        *_sorting.__all__,
        *_special.__all__,
        *_statistics.__all__,
        *_views.__all__,
    ]

_methods.attach_methods()
