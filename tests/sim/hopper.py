"""What the Hopper kernels share."""

from minitri.sim import encode_tensor_map

TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def descriptor(leading_bytes, stride_bytes):
    """The constant part of a wgmma operand descriptor, for the 128-byte swizzle."""
    return hex(1 << 62 | (stride_bytes >> 4) << 32 | (leading_bytes >> 4) << 16)


def tensor_map(address, matrix, box_rows):
    """A map of a row-major fp16 matrix, moved in boxes of 64 columns: one 128-byte swizzle row."""
    return encode_tensor_map(address, 2, matrix.shape[::-1], matrix.strides[:1], (64, box_rows), 128)
