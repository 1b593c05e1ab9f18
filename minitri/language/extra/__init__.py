"""What belongs to one make of GPU, and the math library."""

from minitri.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
