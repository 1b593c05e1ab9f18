"""What libraries ask of Triton's `driver.active`: the device, its stream and its properties."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import attrs

from minitri import settings
from minitri.compat.triton.nvidia import ty_to_cpp
from minitri.driver.backend import current_device, current_stream, device_number
from minitri.driver.device import Properties
from minitri.runtime.options import find_target
from minitri.runtime.source import GPUTarget
from minitri.runtime.timing import EVICTION_BYTES, do_bench
from minitri.target import REGISTERS


class _HostEvent:
    """The simulator runs a launch before it returns, so the host's clock times it."""

    def __init__(self, enable_timing: bool = False, **_: Any) -> None:
        self._seconds: float | None = None

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def elapsed_time(self, end_event: _HostEvent) -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        return 1e3 * (end_event._seconds - self._seconds)


class _SimulatorInterface:
    """`torch.cpu`, with events that can time, for the tuners that libraries bring."""

    Event = _HostEvent

    def __getattr__(self, name: str) -> Any:
        import torch

        return getattr(torch.cpu, name)


def _properties(number: int | None) -> Properties:
    """The simulator stands for a GPU of the named target, so that a library picks the kernels and tiles that fit it."""
    device = device_number(number)
    if not (device.is_simulated and settings.arch()):
        return device.properties
    target = find_target(settings.arch())
    return attrs.evolve(device.properties, capability=target.capability, shared_limit=target.shared_limit)


class Driver:
    @staticmethod
    def is_active() -> bool:
        return True

    @property
    def utils(self) -> Driver:
        return self

    def get_current_device(self) -> int:
        return current_device().ordinal

    def get_current_stream(self, device: int | None = None) -> int:
        return current_stream(device_number(device))

    def get_current_target(self) -> GPUTarget:
        capability = find_target(settings.arch()).capability if settings.arch() else None
        return GPUTarget("cuda", capability or current_device().properties.capability, 32)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(_properties(device).capability, 10)

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        properties = _properties(device)
        return {
            "max_shared_mem": properties.shared_limit,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": properties.multiprocessors,
            "warpSize": 32,
            "sm_clock_rate": properties.clock_khz,
            "mem_clock_rate": properties.memory_clock_khz,
            "mem_bus_width": properties.memory_bus_bits,
        }

    def get_active_torch_device(self) -> Any:
        """Where tensors must be made: on the simulator, that is the CPU."""
        import torch

        device = current_device()
        return torch.device("cpu") if device.is_simulated else torch.device("cuda", device.ordinal)

    def get_device_interface(self) -> Any:
        import torch

        return _SimulatorInterface() if current_device().is_simulated else torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        """A tensor large enough that `clear_cache` drives all else from the L2 cache, which the simulator lacks."""
        import torch

        count = 1 if current_device().is_simulated else EVICTION_BYTES // 4
        return torch.empty(count, dtype=torch.int32, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    def map_python_to_cpp_type(self, ty: str) -> str:
        return ty_to_cpp(ty)


active = default = Driver()
# In Triton `runtime.driver` is an object, which a module of the same name holds. This module is both.
driver = sys.modules[__name__]


def max_shared_mem(device: int | None = None) -> int:
    """The bytes of shared memory that one program may have."""
    return active.get_device_properties(device)["max_shared_mem"]


def set_active(chosen: Driver) -> None:
    global active
    active = chosen
