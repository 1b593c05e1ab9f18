"""Triton's import path for host-side objects that kernels take as arguments, and for their helpers."""

from minitri.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]
