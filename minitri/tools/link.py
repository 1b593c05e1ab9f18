"""Triton's import path, and command, for joining the specialisations that `tools.compile` wrote."""

from minitri.compat.triton.aot_link import LinkerError, link, main

__all__ = ["LinkerError", "link", "main"]

if __name__ == "__main__":
    raise SystemExit(main())
