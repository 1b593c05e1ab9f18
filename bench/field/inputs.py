"""Inputs for workloads. A workload makes its inputs and returns a function, which returns tensors, nested at will."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

Call = Callable[[], Any]
DEVICE = "cuda"
bf16 = torch.bfloat16
fp16 = torch.float16
fp32 = torch.float32
fp8 = torch.float8_e4m3fn
int32 = torch.int32
int64 = torch.int64
buffers: list[tuple[torch.Tensor, torch.Tensor]] = []
"""The outputs given to `writes`, each with a copy of what it first held."""


def randn(*shape: int, dtype: torch.dtype = bf16, scale: float = 1.0) -> torch.Tensor:
    drawn = torch.empty(shape, device=DEVICE, dtype=bf16 if dtype == fp8 else dtype)
    return drawn.normal_(std=scale).to(dtype)


def uniform(low: float, high: float, *shape: int, dtype: torch.dtype = fp32) -> torch.Tensor:
    return torch.empty(shape, device=DEVICE, dtype=dtype).uniform_(low, high)


def ints(low: int, high: int, *shape: int, dtype: torch.dtype = int32) -> torch.Tensor:
    return torch.randint(low, high, shape, device=DEVICE, dtype=dtype)


def zeros(*shape: int, dtype: torch.dtype = bf16) -> torch.Tensor:
    return torch.zeros(shape, device=DEVICE, dtype=dtype)


def shuffled(count: int, dtype: torch.dtype = int32) -> torch.Tensor:
    return torch.randperm(count, device=DEVICE, dtype=dtype)


def tensor(values: Any, dtype: torch.dtype = int32) -> torch.Tensor:
    return torch.tensor(values, device=DEVICE, dtype=dtype)


def starts(lengths: Iterable[int], dtype: torch.dtype = int32) -> torch.Tensor:
    """Where each sequence begins when they are packed end to end, and then their total length."""
    return tensor([0, *itertools.accumulate(lengths)], dtype)


def ragged(count: int, longest: int) -> list[int]:
    """Lengths between half of `longest` and all of it."""
    return [longest - (at * 7919) % (longest // 2) for at in range(count)]


def flatten(value: Any) -> list[torch.Tensor]:
    """The tensors in nested tuples and lists."""
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for each in value for leaf in flatten(each)] if isinstance(value, tuple | list) else []


def infer(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Call:
    """For a function that returns its outputs."""
    return lambda: function(*arguments, **keywords)


def writes(outputs: Any, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Call:
    """For a function that fills `outputs`."""
    buffers.extend((each, each.clone()) for each in flatten(outputs))

    def call() -> Any:
        function(*arguments, **keywords)
        return outputs

    return call


def train(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Call:
    """Forward and backward, with a gradient for every floating-point tensor among the arguments."""
    leaves = [each.requires_grad_() for each in flatten([*arguments, *keywords.values()]) if each.is_floating_point()]
    upstream = []

    def call() -> Any:
        outputs = flatten(function(*arguments, **keywords))
        roots = [each for each in outputs if each.requires_grad]
        if not upstream:
            upstream.extend(randn(*each.shape, dtype=each.dtype) for each in roots)
        return outputs, torch.autograd.grad(roots, leaves, [each.clone() for each in upstream], allow_unused=True)

    return call
