"""Where Triton keeps the class of `driver.active`."""

from minitri.compat.triton.driver import Driver as CudaDriver
from minitri.compat.triton.driver import Driver as CudaUtils
from minitri.compat.triton.nvidia import make_tensordesc_arg, ty_to_cpp

__all__ = ["CudaDriver", "CudaUtils", "make_tensordesc_arg", "ty_to_cpp"]
