"""A user's program, as a type checker should see it. The kernels are correct, and the tests also run them."""

from typing import assert_type

import numpy as np

import minitri
import minitri.language as tl
from minitri.compiler import CompiledKernel
from minitri.language.extra import libdevice

SCALE = tl.constexpr(0.5)
SHIFT: tl.constexpr = tl.constexpr(3)


@minitri.jit
def helper(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@minitri.jit
def pair(x):
    return x, x + 1


@minitri.jit
def softmax(x_ptr, out_ptr, n: int, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    i = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=float("-inf")).to(tl.float32)
    e = helper(x - tl.max(x, axis=0))
    m = (i[:, None] < n) & (i[None, :] >= 0)
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for _k in range(0, n, BLOCK):
        acc += 1.0
    for _j in tl.range(0, n, BLOCK):
        acc = acc * 2
    for level in tl.static_range(4):
        acc = tl.where(m, acc, level)
    tl.store(out_ptr + i, e / tl.sum(e) + tl.extra.libdevice.tanh(e.sum(0)), mask=i < n)


@minitri.jit
def parts(x_ptr, D: tl.constexpr):
    at = x_ptr + tl.arange(0, 8)[:, None] * D + tl.arange(0, D)
    x = tl.load(at)
    row = tl.program_id(0)
    x[:, 0] = 0
    x[1:] += x[:-1]
    x[row, ::2] = x[-1, 1::2] * SCALE
    x[..., : D // 2] = -x[..., D // 2 :]
    x[0][1] = SHIFT
    tl.store(at, tl.cat(x[:, 4:], x[:, :4], dim=1).T.T)


@minitri.aggregate
class Cursor:
    at: tl.tensor
    step: tl.constexpr = 1

    @minitri.jit
    def moved(self):
        return tl.aggregate_replace(self, at=self.at + self.step)


@minitri.autotune([minitri.Config({"BLOCK": 16}, num_warps=1)], key=["n"])
@minitri.heuristics({"EVEN": lambda arguments: arguments["n"] % 16 == 0})
@minitri.jit(do_not_specialize=["n"])
def habits(x_ptr: tl.const, out_ptr, n: tl.int32, scale: tl.float32, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    HALF: tl.constexpr = BLOCK // 2
    MODE: tl.constexpr = "rtz" if EVEN else "rtne"
    first, _ = pair(tl.program_id(0))
    at = Cursor(tl.arange(0, tl.cdiv(HALF, 2)), step=2).moved().at
    top = float("-inf")
    total = 0.0
    offset = 0
    for start in range(first, n, tl.num_programs(0)):
        start = tl.multiple_of(start, 1)
        x = tl.load(x_ptr + at + offset, mask=at + offset < n, other=0)
        top = tl.maximum(top, x.max())
        total += tl.sum(x) * scale
        offset += min(first + 1, 4) + max(abs(first), first)
    x = 1.0 / (2 * tl.load(x_ptr + at, mask=at < n, other=1)).exp()
    best, place = tl.max(x, 0, return_indices=True)
    if x.dtype.is_fp32() and x.type.shape[0] > 1 and x_ptr.dtype.element_ty == tl.float32:
        x = x.to(tl.float16, fp_downcast_rounding=MODE).to(x.dtype)
    box = tl.make_block_ptr(out_ptr, (n,), (1,), (0,), x.shape, (0,)).advance([4])
    box.store(libdevice.div_rz(x, 2.0) + libdevice.float2int_rn(best).abs() + place, boundary_check=(0,))
    tl.store(out_ptr, tl.where(first == 0, top + total, 0))


def what_is_inferred(x: tl.tensor) -> None:
    assert_type(tl.arange(0, 8), tl.tensor)
    assert_type(tl.exp(2.0 * x).sum(0).to(tl.int8)[:4], tl.tensor)
    assert_type(tl.max(x, axis=0), tl.tensor)
    assert_type(x.sigmoid().max(), tl.tensor)
    assert_type(libdevice.tanh(x) == 0, tl.tensor)
    assert_type(tl.reduce(x, 0, helper), tl.tensor)
    assert_type(helper(x), tl.tensor)
    assert_type(x.shape, tuple[int, ...])
    assert_type(minitri.cdiv(3, 4), int)


def main() -> None:
    x = np.ones((8, 8), np.float32)
    kernel = softmax[(1,)](x, x, 8, BLOCK=8, num_warps=4)
    assert_type(kernel, CompiledKernel)
    parts[(1,)](x, D=minitri.next_power_of_2(x.shape[1]))
    habits[lambda meta: (1,)](minitri.to_device(x), x, 16, 0.5)
    print(kernel.asm["ptx"])
