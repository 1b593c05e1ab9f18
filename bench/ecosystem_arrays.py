"""Other libraries' arrays, streams and graphs. These checks need a GPU."""

import gc
import os
import sys

import numpy as np
import torch
import triton
import triton.language as tl
from ecosystem_part import serve

import minitri

N = 1 << 20
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@triton.jit
def add_one(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) + 1, mask=at < n)


def launch(x, out, **options):
    return add_one[(N // 1024,)](x, out, N, 1024, **options)


def delay(handle):
    """Keeps a stream busy for about 50 ms, so that a launch that does not wait for it comes too soon."""
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        torch.cuda._sleep(100_000_000)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def cupy_arrays():
    import cupy

    for wrap in (lambda array: array, OnlyDLPack):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, out = cupy.zeros(N, cupy.float32), cupy.zeros(N, cupy.float32)
            for value in (1, 5):  # the first time, compiling outlasts the delay
                delay(stream.ptr)
                x.fill(value)
                launch(wrap(x), wrap(out))
                if wrap is OnlyDLPack:  # which orders the launch after the lender's work, and promises no more
                    minitri.synchronize()
                assert (out.get() == value + 1).all()
    yield "in place, after the work in their stream; also by DLPack"


def numba_arrays():
    from numba import cuda

    stream = cuda.stream()
    x, out = cuda.to_device(np.full(N, 2, np.float32), stream), cuda.device_array(N, np.float32, stream=stream)
    launch(x, out)
    assert (out.copy_to_host() == 3).all()
    yield "in place"


def jax_arrays():
    import jax.numpy as jnp

    out = minitri.empty(N, np.float32)
    launch(jnp.arange(N, dtype=jnp.float32).block_until_ready(), out)
    assert (out.numpy() == np.arange(N) + 1).all()
    yield "read in place"


def exports():
    import cupy

    array = minitri.zeros(N, np.float32)
    launch(array, array)
    tensors = torch.from_dlpack(array), torch.as_tensor(array, device="cuda")
    arrays = cupy.asarray(array), cupy.from_dlpack(array)
    assert {each.data_ptr() for each in tensors} | {each.data.ptr for each in arrays} == {array.data_ptr()}
    del array
    gc.collect()
    assert all(float(each.sum()) == N for each in (*tensors, *arrays))
    yield "to torch and CuPy, both ways, with no copy"


def streams():
    import cupy

    x, out = torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
    launch(x, out)
    side, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    for value, (stream, handle) in enumerate([(side, side.cuda_stream), (other, other.ptr), (other.ptr, other.ptr)], 2):
        torch.cuda.synchronize()
        delay(handle)
        with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
            x.fill_(value)
        launch(x, out, stream=stream)
        torch.cuda.synchronize()
        assert (out == value + 1).all()
    yield "of torch, of CuPy, and as handles"


def graphs():
    x, graph = torch.zeros(N, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch(x, x, num_warps=2)  # which is compiled and loaded during the capture
        launch(x, x, num_warps=2)
    for _ in range(3):
        graph.replay()
    assert (x == 6).all()
    yield "cold and warm launches are captured"


def host_pointers():
    out = torch.zeros(N, device="cuda")
    kernel = launch(out, out)
    launches = [
        lambda x: launch(x, out),
        lambda x: kernel.run(N // 1024, 1, 1, 0, kernel.function, None, None, None, None, x, out, N, 1024),
    ]
    for each in launches:
        each(out)
        try:
            each(torch.zeros(N))
        except ValueError as error:
            assert "'x_ptr' is in host memory" in str(error), error
        else:
            raise AssertionError("a host pointer was taken")
    launch(torch.ones(N).pin_memory(), out)
    assert (out == 2).all()
    yield "refused by name, unless pinned"


def million_launches():
    import psutil

    x = torch.zeros(16, device="cuda")

    def churn(count):
        for _ in range(count):
            add_one[(1,)](x, x, 16, 16)
        torch.cuda.synchronize()
        gc.collect()
        return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss])

    churn(10_000)
    blocks, resident = -(churn(10_000) - churn(1_000_000))
    assert (x == 1_020_000).all() and blocks < 500 and resident < 8 << 20, (blocks, resident)
    yield f"{blocks:+} Python blocks, {resident // 1024:+} KiB resident"


CHECKS = cupy_arrays, exports, streams, graphs, host_pointers, million_launches, numba_arrays, jax_arrays

if __name__ == "__main__":
    sys.exit(serve({check.__name__: check for check in CHECKS}))
