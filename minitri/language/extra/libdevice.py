"""Triton's name for the math library of whichever GPU is in use. minitri has only CUDA's."""

from minitri.language.extra.cuda.libdevice import *  # noqa: F403
