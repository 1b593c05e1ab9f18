"""The worker for a machine with no GPU: torch pretends to have an H100, minitri compiles, and nothing is launched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

import inputs
import outputs
import timers
import worker
from minitri.driver.simulated import SimulatedDevice
from patching import wrap

H100 = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    multi_processor_count=132,
    total_memory=80 << 30,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    L2_cache_size=50 << 20,
)
ANSWERS = {
    "get_device_capability": (9, 0),
    "get_device_name": H100.name,
    "get_device_properties": H100,
    "device_count": 1,
    "current_device": 0,
    "synchronize": None,
    "set_device": None,
    "is_current_stream_capturing": False,
}


class AnyDevice(contextlib.nullcontext):
    """Stands for `torch.cuda.device`, which some libraries need to be a class."""


def answering(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def pretend_to_have_a_gpu() -> None:
    for name, answer in ANSWERS.items():
        setattr(torch.cuda, name, answering(answer))
    torch.cuda.device = AnyDevice
    torch.cpu.device = AnyDevice
    torch.Tensor.is_cuda = True
    wrap(torch, "tensor", lambda original, *args, device=None, **kwargs: original(*args, **kwargs))
    torch.compile = lambda function=None, **_: function or (lambda function: function)
    inputs.DEVICE = "cpu"


def digest(call: inputs.Call) -> list[Any]:
    call()
    return []


def bench(call: inputs.Call, quantiles: Sequence[float] | None = None, **_: Any) -> float | list[float]:
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0


def compute_nothing() -> None:
    torch.Tensor.normal_ = lambda self, **_: self
    SimulatedDevice.starter = answering(answering(None))
    outputs.digest = digest
    outputs.unsteadiness = answering([])
    timers.bench = bench


if __name__ == "__main__":
    pretend_to_have_a_gpu()
    compute_nothing()
    worker.main()
