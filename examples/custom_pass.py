"""A pass of your own: divide by a constant by multiplying with its reciprocal, which may round differently."""

import numpy as np

import minitri
import minitri.language as tl
from minitri.ir import rewrite


def reciprocals(context):
    """Turn `x / c` into `x * (1 / c)`."""

    def replace(op, builder):
        if op.name != "div" or not op.result.type.element.is_float or not op.rhs.constant:
            return None  # keep the op
        context.did(op, f"the division by {op.rhs.constant} became a multiplication")
        return [builder.binary("mul", op.lhs, 1 / op.rhs.constant)]

    rewrite(context.kernel.body, replace)


@minitri.jit
def thirds(x_ptr, BLOCK: tl.constexpr):
    at = x_ptr + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) / 3.0)


x = np.arange(128, dtype=np.float32)
with minitri.insert_pass(reciprocals, after="simplify"):
    kernel = thirds[(1,)](x, BLOCK=128)
np.testing.assert_array_equal(x, np.arange(128, dtype=np.float32) * np.float32(1 / 3))
print(*(remark for remark in kernel.remarks if remark.origin == "reciprocals"))
