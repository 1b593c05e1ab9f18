"""Triton's import path for the descriptor of a tensor that is loaded and stored a block at a time."""

from minitri.runtime.tensor_descriptor import TensorDescriptor

__all__ = ["TensorDescriptor"]
