"""What libraries ask of Triton's `driver.active`: the device, its stream and its properties."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from minitri import settings
from minitri.driver.backend import current_device, current_stream, device_number
from minitri.runtime.options import find_target
from minitri.runtime.source import GPUTarget
from minitri.runtime.timing import do_bench
from minitri.target import REGISTERS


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
        return divmod(device_number(device).properties.capability, 10)

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        properties = device_number(device).properties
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

        return torch.cpu if current_device().is_simulated else torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench


active = default = Driver()
# In Triton `runtime.driver` is an object, which a module of the same name holds. This module is both.
driver = sys.modules[__name__]


def set_active(chosen: Driver) -> None:
    global active
    active = chosen
