"""The functions of CUDA's libdevice, under the path that Triton has for them."""

from minitri.lang.library.libdevice import *  # noqa: F403
