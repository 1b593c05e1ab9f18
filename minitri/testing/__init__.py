"""Triton's import path for the helpers that check and time kernels."""

from minitri.compat.triton.cublas import cublas
from minitri.compat.triton.kernel_times import _summarize_statistics as _summarize_statistics
from minitri.compat.triton.kernel_times import cuda_graph_without_gc, do_bench_cudagraph_proton, do_bench_proton
from minitri.compat.triton.report import Benchmark, Mark, perf_report
from minitri.compat.triton.testing import (
    assert_close,
    cuda_memcheck,
    get_dram_gbps,
    get_max_simd_tflops,
    get_max_tensorcore_tflops,
    nvsmi,
    set_gpu_clock,
)
from minitri.runtime.timing import do_bench, do_bench_cudagraph

__all__ = [
    "Benchmark", "Mark", "assert_close", "cublas", "cuda_graph_without_gc", "cuda_memcheck", "do_bench",
    "do_bench_cudagraph", "do_bench_cudagraph_proton", "do_bench_proton", "get_dram_gbps", "get_max_simd_tflops",
    "get_max_tensorcore_tflops", "nvsmi", "perf_report", "set_gpu_clock",
]  # fmt: skip
