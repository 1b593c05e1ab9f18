"""Operands that pass through registers: however a dot is turned, paired or reordered, NumPy agrees."""

import numpy as np
import pytest
from support.arrays import E4M3, each_target, has, is_hopper, remarks, small_integers, unwritten
from support.remarks import applied

import minitri
import minitri.language as tl
from minitri.target import Feature

pytestmark = pytest.mark.usefixtures("warps_as_given")


@minitri.jit
def matmul(a, b, out, rows, depth, strides, M: tl.constexpr, N: tl.constexpr, TWIST: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 32)
    acc = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, depth, 32):
        left = tl.load(a + m * strides[0] + (start + k)[None, :] * strides[1], m < rows, 0.0)
        if TWIST == "nibbles":
            byte = tl.load(b + (start + k)[:, None] * (N // 2) + tl.arange(0, N // 2)[None, :])
            right = tl.interleave(byte & 15, byte >> 4).to(left.dtype) - 3
        else:
            right = tl.load(b + (start + k)[:, None] * strides[2] + n * strides[3]).to(left.dtype)
        if TWIST == "both":
            left = left * 1.0 + 0.0
        acc = tl.dot(left, right, acc, out_dtype=acc.dtype)
    tl.store(out + m * strides[4] + n * strides[5], acc, m < rows)


def multiply(left, right, orders="CCC", shape=(64, 128), twist="", **options):
    rows, columns = shape[0] - 16 * (shape[0] > 16), shape[1]
    a = small_integers(rows, 96, dtype=left).copy(orders[0])
    b = whole = small_integers(96, columns, dtype=right, seed=1).copy(orders[1])
    if twist == "nibbles":
        b = ((whole[:, ::2] + 3) | (whole[:, 1::2] + 3) << 4).astype(np.uint8)
    out = unwritten(rows, columns).copy(orders[2])
    strides = tuple(stride // each.itemsize for each in (a, b, out) for stride in each.strides)
    compiled = matmul[(1,)](a, b, out, rows, 96, strides, *shape, twist, **options)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ whole.astype(np.float32))
    return compiled


@pytest.mark.parametrize("orders", ["CCC", "CFC", "FCC", "FFF", "CCF"])
@pytest.mark.parametrize(
    ("left", "right"), [(np.float16,) * 2, (np.float16, np.int8), (np.int8,) * 2, (E4M3,) * 2, (np.float32,) * 2]
)
def test_a_dot_is_turned_if_only_its_right_operand_needs_registers(left, right, orders):
    transposes_freely = left is np.float16
    right_needs = left is not right or (orders[1] == "C" and not transposes_freely)
    left_needs = orders[0] == "F" and not transposes_freely
    assert bool(applied(multiply(left, right, orders), "swap-operands")) == (
        has(Feature.ASYNC_DOTS) and right_needs and not left_needs
    )


@each_target
@pytest.mark.parametrize("twist", ["", "nibbles", "both"])
@pytest.mark.parametrize(("shape", "warps"), [((16, 128), 4), ((64, 64), 4), ((128, 256), 8), ((256, 64), 8)])
def test_unpacked_weights_are_computed_in_pairs_along_k(shape, warps, twist, arch):
    compiled = multiply(np.float16, np.int8, shape=shape, twist=twist, num_warps=warps, arch=arch)
    by_wgmma = has(Feature.ASYNC_DOTS, arch) and shape[0] >= 64
    is_turned = by_wgmma and twist != "both" and shape[1] >= 16 * warps
    assert bool(applied(compiled, "swap-operands")) == is_turned
    assert bool(applied(compiled, "hoist-transpose")) == (is_turned or not by_wgmma)


@pytest.mark.parametrize("switch", ["swap-operands", "hoist-transpose"])
def test_a_pass_can_be_switched_off(switch):
    assert not applied(multiply(np.float16, np.int8, disable=[switch]), switch)


@pytest.mark.parametrize("orders", ["CCC", "CCF", "CFC", "CFF"])
def test_a_large_result_leaves_in_parts_that_every_warp_has_some_of(orders):
    compiled = multiply(np.float32, np.float32, orders, (128, 128))
    assert ("parts" in applied(compiled, "tma-stores")) == has(Feature.ROLES)
    assert not is_hopper() or "through shared memory" not in applied(compiled, "lower-conversions")


@each_target
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [16, 64])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_result_is_the_next_operand_with_no_shuffle(dtype, rows, order, arch):
    @minitri.jit
    def kernel(q, k, v, out, strides, ROWS: tl.constexpr):
        m, r = tl.arange(0, ROWS)[:, None], tl.arange(0, 32)
        s = tl.dot(tl.load(q + m * 32 + r[None, :]), tl.load(k + r[:, None] * 32 + r[None, :]).T)
        values = tl.load(v + r[:, None] * strides[0] + r[None, :] * strides[1])
        tl.store(out + m * 32 + r[None, :], tl.dot(tl.minimum(tl.abs(s), 9).to(values.dtype), values))

    q, k, v = (small_integers(size, 32, dtype=dtype, seed=seed) for seed, size in enumerate((rows, 32, 32)))
    v, out = v.copy(order), unwritten(rows, 32)
    strides = tuple(stride // v.itemsize for stride in v.strides)
    compiled = kernel[(1,)](q, k, v, out, strides, rows, num_warps=rows // 16, arch=arch)
    np.testing.assert_array_equal(out, np.minimum(abs(q.astype(int) @ k.T.astype(int)), 9) @ v.astype(int))
    is_reordered = order == "C" and (dtype is np.int8 or compiled.program.target != "sm_75")  # which has no tf32
    assert ("K in the order" in remarks(compiled, "dots")) == is_reordered
    if is_reordered:
        assert "changes layout" not in remarks(compiled, "lower-conversions")
