"""Where Triton keeps the description of a target."""

from minitri.compat.triton.backend import Backend as BaseBackend
from minitri.runtime.source import GPUTarget

__all__ = ["BaseBackend", "GPUTarget"]
