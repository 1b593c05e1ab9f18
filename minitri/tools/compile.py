"""Triton's import path, and command, for writing one specialisation of a kernel as C."""

from minitri.compat.triton.aot_compile import CompileArgs, compile_kernel, main

__all__ = ["CompileArgs", "compile_kernel", "main"]

if __name__ == "__main__":
    raise SystemExit(main())
