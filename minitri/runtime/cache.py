"""Triton's import path for `compat/triton/cache.py`. The runtime's own cache is in `store.py`."""

import sys

from minitri import extensions

sys.modules[__name__] = extensions.triton_cache
