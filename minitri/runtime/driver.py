"""Triton's import path for `compat/triton/driver.py`. The runtime itself does not use it."""

import sys

from minitri import extensions

# Importers get that very module and not a copy of its names, since `set_active` rebinds one of them.
sys.modules[__name__] = extensions.triton_driver
