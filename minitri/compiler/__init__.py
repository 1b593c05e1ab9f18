"""Triton's import path for compiling ahead of time."""

from minitri.compiler.compiler import ASTSource, CompiledKernel, compile, make_backend, max_shared_mem
from minitri.compiler.errors import CompilationError

__all__ = ["ASTSource", "CompilationError", "CompiledKernel", "compile", "make_backend", "max_shared_mem"]
