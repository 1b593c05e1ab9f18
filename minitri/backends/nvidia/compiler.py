"""Where Triton keeps the options of NVIDIA's GPUs, and finds ptxas."""

from minitri.compat.triton.backend import Backend as CUDABackend
from minitri.compat.triton.backend import CUDAOptions
from minitri.compat.triton.nvidia import (
    get_ptxas,
    get_ptxas_version,
    min_dot_size,
    ptx_get_version,
    sm_arch_from_capability,
)
from minitri.errors import PTXASError
from minitri.runtime.source import GPUTarget

__all__ = [
    "CUDABackend", "CUDAOptions", "GPUTarget", "PTXASError", "get_ptxas", "get_ptxas_version", "min_dot_size",
    "ptx_get_version", "sm_arch_from_capability",
]  # fmt: skip
