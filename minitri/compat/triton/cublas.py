"""Triton's binding of cuBLAS, with which its tutorials and tests make a reference. Here torch makes the call."""

from __future__ import annotations

from typing import Any, NoReturn


class CublasLt:
    """Both products take `b` transposed, with a row for each column of the result."""

    def __init__(self, workspace: Any = None) -> None:
        """torch has a workspace of its own."""

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        """c = a @ b.T"""
        import torch

        if a.element_size() > 1:
            torch.matmul(a, b.T, out=c)
            return
        # Triton's binding sums fp8 products in the tensor cores' short accumulator.
        one = torch.ones((), device=a.device)
        c.copy_(torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype, use_fast_accum=True))

    def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
        """d = alpha * a @ b.T + beta * c"""
        import torch

        if a.element_size() > 1:
            torch.addmm(c, a, b.T, beta=beta, alpha=alpha, out=d)
            return
        product = torch.empty_like(d, dtype=torch.float32)
        self.matmul(a, b, product)
        d.copy_(alpha * product + beta * c.float())

    def block_scaled_matmul_mxfp8(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("minitri's `CublasLt` has no block-scaled products: use `torch._scaled_mm`")

    block_scaled_matmul_nvfp4 = block_scaled_matmul_mxfp8


def cublas() -> CublasLt:
    return CublasLt()
