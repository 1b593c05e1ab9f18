"""Triton's import path for the helpers that check and time kernels."""

from minitri.compat.triton.report import Benchmark, Mark, perf_report
from minitri.compat.triton.testing import (
    assert_close,
    get_dram_gbps,
    get_max_simd_tflops,
    get_max_tensorcore_tflops,
    nvsmi,
)
from minitri.runtime.timing import do_bench, do_bench_cudagraph

__all__ = [
    "Benchmark", "Mark", "assert_close", "do_bench", "do_bench_cudagraph", "get_dram_gbps", "get_max_simd_tflops",
    "get_max_tensorcore_tflops", "nvsmi", "perf_report",
]  # fmt: skip
