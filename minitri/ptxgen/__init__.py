"""GPU IR to PTX text. It translates and decides nothing: every choice is already in the IR."""

from minitri.ptxgen.module import emit

__all__ = ["emit"]
