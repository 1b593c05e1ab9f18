"""Host-side objects that kernels take as arguments, and the helpers that make and use them."""

from minitri.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]
