"""Triton's helpers for comparing results, and for the peak rates of a GPU."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from minitri.driver.backend import device_number
from minitri.driver.device import Properties
from minitri.driver.dtypes import element_type
from minitri.target import target_for


def _on_host(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    array = np.asarray(value)
    return array if array.dtype.kind in "biuc" else array.astype(np.float64)


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Assert that two arrays or numbers agree, by default within 0.01. A tolerance may be a function of the dtype."""
    dtype = getattr(x, "dtype", None)
    atol, rtol = (tolerance(dtype) if callable(tolerance) else tolerance for tolerance in (atol, rtol))
    np.testing.assert_allclose(_on_host(x), _on_host(y), rtol or 0, 1e-2 if atol is None else atol, err_msg=err_msg)


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """Numbers that `nvidia-smi` reports for the first GPU, such as "clocks.max.sm"."""
    command = ["nvidia-smi", "-i", "0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(field) for field in subprocess.check_output(command, text=True).split(",")]


@contextlib.contextmanager
def set_gpu_clock(ref_sm_clock: int = 1350, ref_mem_clock: int = 1215) -> Iterator[tuple[float, float]]:
    """Hold the first GPU's clocks at these MHz, which takes root. Gives its peak fp16 TFLOP/s and GB/s at them."""

    def tell(option: str) -> None:
        subprocess.run(["nvidia-smi", "-i", "0", option], check=True, capture_output=True)

    with contextlib.ExitStack() as undo:
        for clock, reading, megahertz in (("gpu", "sm", ref_sm_clock), ("memory", "memory", ref_mem_clock)):
            tell(f"--lock-{clock}-clocks={megahertz},{megahertz}")
            undo.callback(tell, f"--reset-{clock}-clocks")
            if abs((actual := nvsmi([f"clocks.current.{reading}"])[0]) - megahertz) >= 10:
                raise RuntimeError(f"the {clock} clock runs at {actual} MHz, and not at {megahertz}")
        bandwidth = get_dram_gbps(0) * 1e3 * ref_mem_clock / device_number(0).properties.memory_clock_khz
        yield get_max_tensorcore_tflops(np.float16, 1e3 * ref_sm_clock, 0), bandwidth


def cuda_memcheck(**chosen: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Triton runs the cases of a test that have these arguments under a tool that CUDA 12 dropped. They are refused."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def run(*arguments: Any, **keywords: Any) -> Any:
            if chosen.items() <= keywords.items():
                raise NotImplementedError("`cuda_memcheck` is not supported: run the test under `minitri check`")
            return test(*arguments, **keywords)

        return run

    return decorate


def _properties(number: int | None) -> Properties:
    """Libraries ask for the rates as they tune, so the simulator gives numbers and does not refuse."""
    device = device_number(number)
    if device.is_simulated:
        message = "the simulator has no peak rate: this is that of an H100's memory, or of two of its multiprocessors"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return device.properties


def get_dram_gbps(device: int | None = None) -> float:
    """The peak bandwidth of memory, which moves the bus's width twice a cycle."""
    properties = _properties(device)
    return properties.memory_clock_khz * 2 * properties.memory_bus_bits / 8 / 1e6


def _bits(dtype: Any) -> int:
    element = element_type(dtype)
    if element is None or element.bits not in (8, 16, 32):
        raise ValueError(f"no peak rate is known for {dtype}")
    return element.bits


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """The tensor cores' peak at a clock rate in kHz."""
    properties = _properties(device)
    per_cycle = target_for(properties.capability).dot_rate * 16 / _bits(dtype)
    return properties.multiprocessors * per_cycle * clock_rate / 1e9


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """The peak without tensor cores, at a clock rate in kHz."""
    properties = _properties(device)
    lanes = target_for(properties.capability).float_rate
    return properties.multiprocessors * lanes * 2 * (2 if _bits(dtype) < 32 else 1) * clock_rate / 1e9
