"""A type checker must object to each line that is marked, and to no other."""

import minitri
import minitri.language as tl


@minitri.jit
def kernel(x_ptr, n, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.load(x_ptr, maks=n > 0)  # wrong
    tl.maximun(x, x)  # wrong
    tl.arange(0)  # wrong
    tl.arange(0, 0.5)  # wrong
    tl.tanh(x)  # wrong
    tl.exp(x, x)  # wrong
    tl.extra.libdevice.atan2(x)  # wrong
    tl.extra.libdevice.tahn(x)  # wrong
    tl.zeros((BLOCK,), "float32")  # wrong
    x.astype(tl.float16)  # wrong
    x.sum(dim=0)  # wrong
    x.max(axis=0).sqr()  # wrong
    x @ x  # wrong
