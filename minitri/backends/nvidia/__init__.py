"""Triton's import path for its NVIDIA back end."""

from minitri.backends.nvidia import compiler, driver

__all__ = ["compiler", "driver"]
