"""Sums up a workload's outputs, which are too big to keep, and finds whether they change from call to call."""

from __future__ import annotations

from typing import Any

import torch

import inputs

CHECKS = 12
SAMPLE = 1 << 16
PARTS = 256


def _seeded(call: inputs.Call) -> list[torch.Tensor]:
    torch.manual_seed(1)
    return [each.detach() for each in inputs.flatten(call())]


def forget() -> None:
    """Wipe what earlier calls left in memory, where a kernel that failed to store it would seem to be right."""
    for buffer, first in inputs.buffers:
        buffer.detach().copy_(first)
    torch.cuda.empty_cache()


def digest(call: inputs.Call) -> list[dict[str, Any]]:
    """For each output, a sample, and sums that cover every element."""
    digests = []
    for output in _seeded(call):
        flat = output.reshape(-1)
        flat = flat.float() if flat.is_floating_point() else flat.double()
        at = torch.arange(min(SAMPLE, len(flat)), device=flat.device) * 1_000_003 % max(len(flat), 1)
        sizes = torch.nn.functional.pad(flat.nan_to_num(0, 0, 0).abs(), (0, -len(flat) % PARTS))
        digests.append(
            {
                "kind": f"{output.dtype}{list(output.shape)}",
                "not_finite": int((~flat.isfinite()).sum()),
                "sample": flat[at].cpu().numpy(),
                "sums": sizes.view(PARTS, -1).sum(1).cpu().numpy(),
            }
        )
    return digests


def unsteadiness(call: inputs.Call) -> list[float]:
    """For each output, its largest change over some calls, relative to its norm. Only atomics and races make any."""

    def copies() -> list[torch.Tensor]:
        return [each.to(torch.float32, copy=True).nan_to_num_(0, 0, 0) for each in _seeded(call)]

    first = copies()
    changes = [torch.stack([new.sub_(old).norm() for old, new in zip(first, copies())]) for _ in range(CHECKS)]
    norms = torch.stack([each.norm() for each in first])
    return (torch.stack(changes).amax(0) / (norms + 1e-30)).tolist()
