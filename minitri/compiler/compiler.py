"""Triton's import path for compiling ahead of time, one level down."""

from minitri.compat.triton.backend import make_backend
from minitri.compat.triton.driver import max_shared_mem
from minitri.runtime.ahead_of_time import compile
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.source import ASTSource, GPUTarget

__all__ = ["ASTSource", "CompiledKernel", "GPUTarget", "compile", "make_backend", "max_shared_mem"]
