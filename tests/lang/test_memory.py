"""Loads, stores, atomics, block pointers and tensor descriptors."""

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, build, compute, kernel_of, sample

import minitri
import minitri.language as tl
from minitri.tools.tensor_descriptor import TensorDescriptor

i32, f32 = np.int32, np.float32


def test_masked_loads():
    x = sample(8, np.float16)
    text = "i = tl.arange(0, 16)\n" + ", ".join(
        f"tl.load(x_ptr + i, i < 8{other})" for other in ("", ", float('-inf')", ", other=i")
    )
    rest = [np.zeros(8), np.full(8, -np.inf), np.arange(8, 16)]
    assert_same(compute(text, x=x), [np.r_[x, each].astype(np.float16) for each in rest])


def test_a_mask_may_enlarge_a_load():
    x = sample(4)
    loaded = compute("tl.load(x_ptr + tl.arange(0, 4), mask=tl.arange(0, 2)[:, None] > 0, other=9)", x=x)
    assert_same(loaded, np.stack([np.full(4, 9, f32), x]))


def test_bools_are_bytes_in_memory():
    kernel = kernel_of("p, q", "tl.store(p, 2)\ntl.store(p + 1, 0.5)\ntl.store(q, tl.load(p + 2).to(tl.int32))")
    memory, out = np.uint8([9, 9, 7]), np.zeros(1, i32)
    kernel[(1,)](memory.view(bool), out)
    assert (memory.tolist(), out.tolist()) == ([1, 1, 7], [1])


def test_pointer_arithmetic():
    x = np.arange(512, dtype=i32)
    text = """
        address = x_ptr.to(tl.int64) + 8
        chosen = tl.where(tl.arange(0, 2) == 0, x_ptr, 3 + x_ptr)
        bytes = x_ptr.to(tl.pointer_type(tl.uint8))
        [tl.load(each) for each in (x_ptr + n, x_ptr + 300 - n, address.to(x_ptr.dtype), chosen, bytes + 4)]
    """.rstrip()
    assert_same(compute(text, x=x, n=np.uint8(200)), [i32(200), i32(100), i32(2), i32([0, 3]), np.uint8(1)])


def test_cache_hints_reach_the_ir_and_change_nothing():
    body = """
        i = tl.arange(0, 64)
        a = tl.load(p + i, cache_modifier=".cg") + tl.load(p + i, eviction_policy="evict_last")
        tl.store(q + i, a + tl.load(p + i, volatile=True), cache_modifier=".cs")
    """
    kernel, x, out = kernel_of("p, q", body), sample(64), np.zeros(64, f32)
    hints = [op.attrs for op in build(kernel, "*fp32 *fp32").body.find("load", "store")]
    assert hints == [{"cache": "cg"}, {"evict": "last"}, {"volatile": True}, {"cache": "cs"}]
    kernel[(1,)](x, out)
    assert_same(out, 3 * x)


def test_a_streaming_load():
    kernel, x = kernel_of("p", "tl.store(p, tl.load(p + 1, cache_modifier='.cs'))"), f32([1, 2])
    assert "ld.global.cs" in kernel[(1,)](x).asm["ptx"]
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("statement", "is_wide"),
    [
        ("tl.max_contiguous(tl.multiple_of(at, 1024), 1024)", True),
        ("tl.multiple_of(tl.max_contiguous(input=at, values=1024), 1024)", True),
        ("tl.max_contiguous(tl.multiple_of(at + 4, 4), 4)", False),
        ("tl.multiple_of(tl.add(at, 4), 4)", False),
    ],
)
def test_a_nested_hint_as_a_statement(statement, is_wide):
    body = f"at = tl.load(start) + tl.arange(0, 1024)\n{statement}\ntl.store(q + at, tl.load(p + at))"
    x, out = minitri.to_device(sample(2048)), minitri.zeros(2048)
    compiled = kernel_of("p, q, start", body)[(1,)](x, out, i32([1024]))
    assert ("ld.global.v4" in compiled.asm["ptx"]) == is_wide
    assert_same(out.numpy(), np.r_[np.zeros(1024, f32), x.numpy()[1024:]])


def test_promises_reach_the_ir_and_change_nothing():
    body = """
        start = tl.load(starts)
        tl.multiple_of(start, 24)
        tl.assume(start >= 0)
        i = tl.max_contiguous(tl.multiple_of(start + tl.arange(0, 8), [8]), 8)
        tl.debug_barrier()
        tl.store(out + i, tl.max_constancy(i // 4, 4))
    """
    kernel, out = kernel_of("starts, out", body), np.zeros(32, i32)
    hints = build(kernel, "*i32 *i32").body.find("hint")
    assert [op.attrs for op in hints] == [{"divisibility": (8,)}] * 2 + [{"contiguity": (8,)}, {"constancy": (4,)}]
    kernel[(1,)](i32([24]), out)
    assert out.tolist() == [0] * 24 + [6] * 4 + [7] * 4


@pytest.mark.parametrize(
    ("name", "dtype", "function"),
    [
        ("add", f32, np.add), ("add", np.float16, np.add), ("add", np.int64, np.add), ("max", i32, np.maximum),
        ("min", np.uint32, np.minimum), ("max", f32, np.maximum), ("min", np.float64, np.minimum),
        ("and", i32, np.bitwise_and), ("or", np.uint64, np.bitwise_or), ("xor", i32, np.bitwise_xor),
        ("xchg", f32, lambda old, new: new),
    ],
)  # fmt: skip
def test_atomics(name, dtype, function):
    body = f"""
        i = tl.arange(0, 16)
        tl.store(olds + i, tl.atomic_{name}(p + i, tl.load(values + i), mask=i < 12, sem="relaxed"), mask=i < 12)
    """
    before, values = sample(16, dtype), sample(16, dtype, seed=1)
    memory, olds = before.copy(), np.zeros(12, dtype)
    kernel_of("p, values, olds", body)[(1,)](memory, values, olds)
    assert_same([memory, olds], [np.r_[function(before, values)[:12], before[12:]], before[:12]])


def test_a_lock_made_of_atomics():
    @minitri.jit
    def kernel(lock, totals):
        while tl.atomic_cas(lock, 0, 1, scope="gpu") == 1:
            pass
        at = totals + tl.arange(0, 64)
        tl.store(at, tl.load(at, volatile=True) + tl.program_id(0))
        tl.debug_barrier()
        lock.atomic_xchg(0)

    totals = np.zeros(64, i32)
    kernel[(5,)](np.zeros(1, i32), totals)
    assert totals.tolist() == [10] * 64


def window(x, row, column, shape, padding=0):
    return np.pad(x, 16, constant_values=padding)[16 + row :, 16 + column :][: shape[0], : shape[1]]


@pytest.mark.parametrize(("padding", "fill"), [("", 0), ("nan", np.nan)])
def test_a_block_pointer_is_checked_on_both_sides(padding, fill):
    x = sample((4, 8))
    text = f"""
        at = tl.make_block_ptr(x_ptr, (3, 6), (8, 1), (-2, 0), (8, 8), (1, 0))
        tl.load(at.advance((1, -1)), boundary_check=(0, 1), padding_option="{padding}")
    """.rstrip()
    assert_same(compute(text, x=x), window(x[:3, :6], -1, -1, (8, 8), fill))


def test_a_block_pointer_through_a_loop_and_a_branch():
    @minitri.jit
    def kernel(x, y, out, n, first):
        if first:
            source = tl.make_block_ptr(x, [n], [1], [0], [8], [0])
        else:
            source = tl.make_block_ptr(y, [n - 4], [2], [0], [8], [0])
        target = tl.make_block_ptr(out, n, 1, 0, 8, 0)
        for _ in range(tl.cdiv(n, 8)):
            tl.store(target, tl.load(source, boundary_check=(0,)).to(target.dtype.element_ty), boundary_check=(0,))
            source, target = tl.advance(source, [8]), tl.advance(target, [8])

    x, y = sample(20), sample(40, seed=1)
    for first, expected in [(True, x), (False, np.r_[y[:32:2], [0] * 4])]:
        out = np.full(24, 99, np.float16)
        kernel[(1,)](x, y, out, 20, first)
        assert out.tolist() == [*expected, 99, 99, 99, 99]


def test_descriptors_made_in_the_kernel():
    @minitri.jit
    def kernel(x, out, rows, columns):
        source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 16], padding_option="nan")
        target = tl.make_tensor_descriptor(out, [8, source.shape[1]], [16, 1], source.block_shape)
        tile = tl.load_tensor_descriptor(source, [4, 0])
        tl.store_tensor_descriptor(target, [0, 0], tile.to(target.dtype))

    x, out = sample((10, 12)), np.ones((8, 16), f32)
    kernel[(1,)](x, out, 10, 12)
    assert_same(out, np.c_[window(x, 4, 0, (8, 12), np.nan), np.ones((8, 4), f32)])


def test_descriptors_from_the_host():
    @minitri.jit
    def kernel(source, target):
        target.atomic_add([0, 0], source.load([tl.program_id(0) * source.block_shape[0], 0]))

    x, out = sample((20, 16), i32), np.zeros((8, 16), i32)
    kernel[(3,)](TensorDescriptor.from_tensor(x, [8, 16]), TensorDescriptor.from_tensor(out, [8, 16]))
    assert_same(out, np.pad(x, ((0, 4), (0, 0))).reshape(3, 8, 16).sum(0, i32))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_descriptors_take_the_extremes_of_halves(dtype):
    @minitri.jit
    def kernel(source, least, greatest):
        box = source.load([tl.program_id(0) * 8, 0])
        least.atomic_min([0, 0], box)
        greatest.atomic_max([0, 0], box)

    x, least, greatest = sample((24, 16), dtype), np.zeros((5, 16), dtype), np.zeros((5, 16), dtype)
    kernel[(3,)](*(TensorDescriptor.from_tensor(each, [8, 16]) for each in (x, least, greatest)))
    boxes = f32(x).reshape(3, 8, 16)[:, :5]
    assert_same([f32(least), f32(greatest)], [boxes.min(0, initial=0), boxes.max(0, initial=0)])


def test_descriptors_gather_and_scatter_rows():
    @minitri.jit
    def kernel(x, out):
        rows = tl.arange(0, 8)
        tile = tl.make_tensor_descriptor(x, [12, 16], [16, 1], [1, 8]).gather(2 * rows, 8)
        tl.make_tensor_descriptor(out, [8, 8], [8, 1], [1, 8]).scatter(tile, 7 - rows, 0)

    x, out = sample((12, 16)), np.ones((8, 8), f32)
    kernel[(1,)](x, out)
    assert_same(out, np.pad(x[::2, 8:], ((0, 2), (0, 0)))[::-1])
