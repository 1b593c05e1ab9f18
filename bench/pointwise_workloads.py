"""The rows of `pointwise_kernels.py`, which importing this module adds to the benchmark."""

import torch
import torch.nn.functional as F
from workloads import Workload, cdiv, randn, size, workload

# Those that Inductor chooses among for a pointwise kernel, and the options with which it compiles them.
POINTWISE = [{"BLOCK": 1024, "num_warps": 4}, {"BLOCK": 512, "num_warps": 8}]
AS_INDUCTOR = {"debug": True, "sanitize_overflow": False}


@workload("more-lgamma", function="lgamma", reference=torch.lgamma, low=0.01, high=4)
@workload("more-erfinv", function="erfinv", reference=torch.erfinv, low=-0.999, high=0.999)
@workload("more-normcdfinv", function="normcdfinv", reference=torch.special.ndtri, low=0.0001, high=0.9999)
@workload("more-erfcx", function="erfcx", reference=torch.special.erfcx, low=0, high=4)
@workload("more-bessel-i0", function="cyl_bessel_i0", reference=torch.special.i0, low=-3.9, high=3.9)
@workload("more-bessel-j0", function="j0", reference=torch.special.bessel_j0, low=0, high=4)
def math_function(function, reference, low, high, n=1 << 25):
    x = randn(n).uniform_(low, high)
    out = randn(n)
    return Workload(
        lambda k, **c: k.math_function[(cdiv(n, c["BLOCK"]),)](x, out, n, function, **c),
        POINTWISE,
        [out],
        [reference(x.double())],
        lambda: reference(x, out=out),
        bytes=size(x, out),
        tolerance=1e-6,
    )


@workload("more-pad-backward")
def pad_backward(images=2048, side=128, pad=1):
    grad = randn(images, side + 2 * pad, side + 2 * pad)
    out = randn(images, side, side)

    def launch(kernels, **c):
        return kernels.reflection_pad_backward[(out.numel() // c["BLOCK"],)](grad, out, side, pad, **c, **AS_INDUCTOR)

    def vendor():
        return torch.ops.aten.reflection_pad2d_backward(grad, out, [pad] * 4)

    return Workload(launch, POINTWISE, [out], [vendor()], vendor, bytes=size(grad, out), tolerance=1e-6)


@workload("more-grid-sample")
def grid_sample(batch=16, channels=64, side=128):
    """The grid turns each image a little, so that neighbours read neighbours and the corners fall outside."""
    images = randn(batch, channels, side, side)
    out = randn(batch, channels, side, side)
    turns = torch.eye(2, 3, device=images.device) + 0.1 * randn(batch, 2, 3)
    grid = F.affine_grid(turns, images.shape, align_corners=False).contiguous()

    def launch(kernels, **c):
        return kernels.grid_sample[(out.numel() // c["BLOCK"],)](images, grid, out, channels, side, **c, **AS_INDUCTOR)

    def vendor():
        return F.grid_sample(images, grid, align_corners=False)

    return Workload(launch, POINTWISE, [out], [vendor()], vendor, bytes=size(images, grid, out), tolerance=1e-4)
