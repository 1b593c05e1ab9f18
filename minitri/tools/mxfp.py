"""Triton's import path for the microscaling formats as torch tensors."""

from minitri.compat.triton.mxfp import MXFP4Tensor, MXScaleTensor

__all__ = ["MXFP4Tensor", "MXScaleTensor"]
