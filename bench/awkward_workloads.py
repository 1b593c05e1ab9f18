"""Rows for kernels and launch options that stand in the way of some optimisation."""

import torch
import torch.nn.functional as F
import workloads
from workloads import HALF, SKINNY, Workload, f16, matmul, multiprocessors, randn, size, tiles, workload


def _with(configurations, **options):
    return [each | options for each in configurations]


workload("more-awkward-maxnreg", m=4096, n=4096, k=4096, dtype=f16, configurations=_with(HALF, maxnreg=168))(matmul)
_MANY_WARPS = tiles((256, 128, 64, 16, 4), (128, 256, 64, 16, 4))
workload("more-awkward-16-warps", m=4096, n=4096, k=4096, dtype=f16, configurations=_MANY_WARPS)(matmul)


@workload("more-awkward-barrier", by="barrier")
@workload("more-awkward-gdc-wait", by="wait")
@workload("more-awkward-atomic", by="atomic")
@workload("more-awkward-few-rows", by="silu", m=16, n=14336, configurations=SKINNY)
def matmul_interrupted(by, m=4096, n=4096, k=4096, configurations=HALF):
    a = randn(m, k, dtype=f16)
    b = randn(k, n, dtype=f16)
    out = randn(m, n, dtype=f16)
    counter = torch.zeros(m, dtype=torch.int32, device=workloads.DEVICE)
    left = F.silu(a.float()).half() if by == "silu" else a

    def launch(ks, **c):
        return ks.matmul_interrupted[m // c["BM"], n // c["BN"]](a, b, out, counter, n, k, by, **c)

    return Workload(launch, configurations, [out], [left.double() @ b.double()], None, 2 * m * n * k, tolerance=2e-3)


@workload("more-awkward-cooperative", kernel="matmul_strided", configurations=_with(HALF, launch_cooperative_grid=True))
@workload("more-awkward-fixed-stride", kernel="matmul_strided", configurations=tiles((128, 128, 64, 4, 4)))
@workload("more-awkward-flat", kernel="matmul_flat")
def matmul_persistent(kernel, m=4096, n=8192, k=2048, configurations=HALF):
    a = randn(m, k, dtype=f16)
    b = randn(k, n, dtype=f16)
    out = randn(m, n, dtype=f16)
    programs = multiprocessors()

    def launch(ks, **c):
        return getattr(ks, kernel)[(programs,)](a, b, out, m, n, k, programs, **c)

    return Workload(launch, configurations, [out], [a.double() @ b.double()], None, 2 * m * n * k, tolerance=2e-3)


@workload("more-awkward-rotary")
def rotary_in_place(tokens=16384, heads=32, d=128):
    x = randn(tokens, heads, d, dtype=f16)
    angles = randn(tokens, 1, d // 2)
    cos = angles.cos()
    sin = angles.sin()
    low, high = x.float().chunk(2, -1)
    expected = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
    out = torch.empty_like(x)

    def launch(ks, **c):
        return ks.rotary_in_place[(tokens,)](out, cos, sin, *out.stride()[:2], heads, d // 2, **c)

    configurations = [{"HEADS": 4, "num_warps": 4}, {"HEADS": 8, "num_warps": 4}, {"HEADS": 4, "num_warps": 2}]
    return Workload(
        launch, configurations, [out], [expected], None, bytes=2 * size(x), tolerance=2e-3, reset=lambda: out.copy_(x)
    )
