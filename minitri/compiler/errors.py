"""Where Triton keeps the compiler's errors."""

from minitri.errors import CompilationError, CompileTimeAssertionFailure

__all__ = ["CompilationError", "CompileTimeAssertionFailure"]
