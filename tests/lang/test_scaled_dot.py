"""`tl.dot_scaled`, against formats that ml_dtypes decodes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, compute, sample

from minitri.errors import CompilationError

FORMATS = {
    "e2m1": ml_dtypes.float4_e2m1fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16, "fp16": np.float16,
}  # fmt: skip


def operand(format, shape, packed_axis, seed):
    """Numbers on which sums are exact, and how a kernel is given them."""
    codes = sample(shape, np.uint8, 0, 16, seed)
    numbers = codes.view(ml_dtypes.float4_e2m1fn).astype(float)
    if format != "e2m1":
        return numbers, numbers.astype(FORMATS[format])
    pairs = np.moveaxis(codes, packed_axis, 0)
    return numbers, np.moveaxis(pairs[::2] | pairs[1::2] << 4, 0, packed_axis)


def scales(shape, seed):
    bits = sample(shape, np.uint8, 125, 130, seed)
    return bits.view(ml_dtypes.float8_e8m0fnu).astype(float).repeat(32, -1), bits


@pytest.mark.parametrize(("left", "right"), list(itertools.product(FORMATS, repeat=2)))
def test_formats(left, right):
    (x, a), (y, b), c = operand(left, (32, 64), -1, 0), operand(right, (64, 16), -2, 1), sample((32, 16))
    (u, s), (v, t) = scales((32, 2), 2), scales((16, 2), 3)
    result = compute(f"tl.dot_scaled(a, s, '{left}', b, t, '{right}', c)", a=a, b=b, c=c, s=s, t=t)
    assert_same(result, np.float32((x * u) @ (y * v.T) + c))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("lhs_k_pack", "rhs_k_pack"), [(False, True), (True, False)])
def test_packing_along_the_other_axis(batch, lhs_k_pack, rhs_k_pack):
    x, a = operand("e2m1", (*batch, 64, 64), -1 if lhs_k_pack else -2, 0)
    y, b = operand("e2m1", (*batch, 64, 32), -2 if rhs_k_pack else -1, 1)
    v, t = scales((*batch, 32, 2), 2)
    call = f"tl.dot_scaled(a, None, 'e2m1', b, t, 'e2m1', {lhs_k_pack=}, {rhs_k_pack=})"
    assert_same(compute(call, a=a, b=b, t=t), np.float32(x @ (y * v.swapaxes(-1, -2))))


def test_operands_may_come_as_bits_and_scales_as_fp8():
    (x, a), (y, b) = operand("e4m3", (16, 32), -1, 0), operand("bf16", (32, 16), -2, 1)
    s = sample((16, 2), ml_dtypes.float8_e4m3fn, -7, 8)
    result = compute("tl.dot_scaled(a, s, 'e4m3', b, None, 'bf16')", a=a.view(np.uint8), b=b.view(np.uint16), s=s)
    assert_same(result, np.float32((x * s.astype(float).repeat(16, 1)) @ y))


def test_the_ends_of_the_range_of_scales():
    a, b = np.full((4, 32), 1, FORMATS["e5m2"]), np.eye(32, dtype=FORMATS["e5m2"])
    result = compute("tl.dot_scaled(a, s, 'e5m2', b, None, 'e5m2')", a=a, b=b, s=np.uint8([[1], [254], [255], [0]]))
    assert_same(result[:, 0], np.float32([2.0**-126, 2.0**127, np.nan, 0]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a, s, 'e3m2', a, None, 'e4m3'", "`lhs_format` must be one of"),
        ("a, s, 'e4m3', a, None, None", "`rhs_format` must be one of"),
        ("a, s, 'bf16', a, None, 'e4m3'", "`lhs` is uint8, but bf16 comes as"),
        ("a, None, 'e4m3', a, s.T, 'e4m3'", r"`rhs_scale` must have the shape \[32, 1\]"),
        ("a, s * 1.0, 'e4m3', a, None, 'e4m3'", "bytes or fp8e4nv, not fp32"),
        ("a, s, 'e4m3', a, None, 'e4m3', rhs_k_pack=False", "is for e2m1"),
        ("a, None, 'e2m1', a, None, 'e4m3'", "reduction dimension"),
        ("a, s, 'e4m3', a, None, 'e4m3', out_dtype=tl.float16", "gives fp32"),
    ],
)
def test_mistakes(arguments, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(f"tl.dot_scaled({arguments})", a=np.zeros((32, 32), np.uint8), s=np.zeros((32, 1), np.uint8))
