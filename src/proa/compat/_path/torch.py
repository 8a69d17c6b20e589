"""What `import torch` finds in a worker process, which inherits `sys.path` but no import hook."""

import sys

from proa.compat import install

del sys.modules[__name__]
install()
