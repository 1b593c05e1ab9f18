"""The copy engine."""

from minitri.lang.gluon.tma import (
    async_atomic_add,
    async_atomic_and,
    async_atomic_max,
    async_atomic_min,
    async_atomic_or,
    async_atomic_xor,
    async_load,
    async_load_im2col,
    async_store,
    make_tensor_descriptor,
    store_wait,
    tensor_descriptor,
    tensor_descriptor_im2col,
    tensor_descriptor_im2col_type,
    tensor_descriptor_type,
)

__all__ = [
    "async_atomic_add", "async_atomic_and", "async_atomic_max", "async_atomic_min", "async_atomic_or",
    "async_atomic_xor", "async_copy_global_to_shared", "async_copy_global_to_shared_im2col",
    "async_copy_shared_to_global", "async_load", "async_load_im2col", "async_store", "make_tensor_descriptor",
    "store_wait", "tensor_descriptor", "tensor_descriptor_im2col", "tensor_descriptor_im2col_type",
    "tensor_descriptor_type",
]  # fmt: skip

# Their names before Triton 3.9
async_copy_global_to_shared = async_load
async_copy_shared_to_global = async_store
async_copy_global_to_shared_im2col = async_load_im2col
