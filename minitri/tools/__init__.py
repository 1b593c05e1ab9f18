"""Host-side objects that kernels take as arguments."""

from minitri.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]
