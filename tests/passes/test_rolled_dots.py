"""Large dots by multiply-adds are loops along K, with the bits of the same dots written out in full."""

import re

import numpy as np
import pytest
from support.arrays import BF16, assert_near, normal, small_integers, unwritten
from support.remarks import applied

import minitri
import minitri.language as tl
from minitri import ir
from minitri.check import checking
from minitri.cost import Array, Launch, Unit, estimate
from minitri.errors import IRError

pytestmark = pytest.mark.usefixtures("warps_as_given")


def write_out(context):
    for dot in context.kernel.body.find("mma"):
        dot.attrs.pop("unrolled", None)
        dot.attrs.pop("apart", None)


def in_full():
    return minitri.insert_pass(write_out, after="instructions")


def loops(compiled):
    """The numbers of loops that the rolled dots have. On sm_75 one dot may have been cut into several."""
    return {remark.facts["loops"] for remark in compiled.remarks if remark.code == "rolled"}


@minitri.jit
def tile(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ORDER: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    if ORDER == "C":
        return tl.load(base + rows * COLUMNS + columns)
    return tl.load(base + rows + columns * ROWS)


@minitri.jit
def put(out, block):
    tl.store(out + tl.reshape(tl.arange(0, block.numel), block.shape), block)


@minitri.jit
def product(a, b, c, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, ORDERS: tl.constexpr = "CC"):
    start = tile(c, M, N, "C")
    total = tl.dot(tile(a, M, K, ORDERS[0]), tile(b, K, N, ORDERS[1]), start, "ieee", out_dtype=start.dtype)
    put(out, total)
    put(c, start + 1)  # the loop must leave its accumulator as it was


def multiply(make, operands, result, M, N, K, orders="CC", **options):
    """Gives the compiled kernel, what it made, and NumPy's answer."""
    a = make(M, K, dtype=operands).copy(orders[0])
    b = make(K, N, dtype=operands, seed=1).copy(orders[1])
    start = make(M, N, dtype=result, seed=2)
    c, out = start.copy(), np.zeros((M, N), result)
    compiled = product[(1,)](a, b, c, out, M, N, K, orders, **options)
    np.testing.assert_array_equal(c, start + 1)
    return compiled, out, a.astype(np.float64) @ b.astype(np.float64) + start


WITHOUT_TENSOR_CORES = {"disable": ("tensor-cores", "replan")}
FLOATS = {
    "f32": (np.float32, np.float32, {}),
    "bf16": (BF16, np.float32, {"arch": "sm_75"}),
    "f64": (np.float64, np.float64, {"arch": "sm_75"}),
    "f16": (np.float16, np.float16, WITHOUT_TENSOR_CORES),
}
TYPES = FLOATS | {"int8": (np.int8, np.int32, WITHOUT_TENSOR_CORES)}


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("kind", TYPES)
def test_each_type_in_each_order(kind, orders):
    operands, result, options = TYPES[kind]
    compiled, out, expected = multiply(small_integers, operands, result, 64, 32, 128, orders, num_warps=1, **options)
    np.testing.assert_array_equal(out, expected)
    assert loops(compiled) == {1}


@pytest.mark.parametrize("kind", FLOATS)
def test_the_bits_are_those_of_the_dot_written_out(kind):
    operands, result, options = FLOATS[kind]
    rolled, out, expected = multiply(normal, operands, result, 64, 32, 128, num_warps=1, **options)
    with in_full():
        written, same, _ = multiply(normal, operands, result, 64, 32, 128, num_warps=1, **options)
    assert "nounroll" in rolled.asm["ptx"] and "nounroll" not in written.asm["ptx"]
    assert out.tobytes() == same.tobytes()
    assert_near(out, expected, 128 * np.finfo(result).eps)


@pytest.mark.parametrize(("kind", "rows", "count"), [("f32", 128, 2), ("bf16", 256, 4), ("f64", 64, 2)])
def test_more_sums_than_registers_are_shared_among_loops(kind, rows, count):
    operands, result, options = FLOATS[kind]
    depth = 4096 // rows
    compiled, out, expected = multiply(small_integers, operands, result, rows, 64, depth, num_warps=1, **options)
    np.testing.assert_array_equal(out, expected)
    assert loops(compiled) == {count}


def test_a_buffer_need_not_be_swizzled():
    options = {"num_warps": 2, "disable": ("swizzle", "replan")}
    compiled, out, expected = multiply(small_integers, np.float32, np.float32, 64, 64, 128, **options)
    np.testing.assert_array_equal(out, expected)
    assert loops(compiled) == {1}


def compiled_for(depth, **options):
    return product.warmup(BF16, BF16, np.float32, np.float32, 64, 64, depth, grid=(1,), arch="sm_75", **options)


def of_the_dot(compiled, opcode):
    """How many such instructions its loop has."""
    (body,) = re.findall(r"nounroll.*?bra ", compiled.asm["ptx"], re.DOTALL)
    return body.count(opcode)


def test_the_code_of_a_dot_does_not_grow_with_its_depth():
    shallow, deep = (compiled_for(depth, num_warps=1) for depth in (64, 128))
    for compiled in (shallow, deep):
        assert compiled.asm["ptx"].count("fma.rn") == of_the_dot(compiled, "fma.rn") == 128 * 8
        assert of_the_dot(compiled, "ld.shared") == of_the_dot(compiled, "ld.shared.v") > 0
    assert of_the_dot(deep, ";") <= of_the_dot(shallow, ";") + 4  # another bit of the counter enters two addresses


def test_a_small_dot_is_written_out():
    compiled = compiled_for(128, num_warps=4)
    assert not loops(compiled) and compiled.asm["ptx"].count("fma.rn") == 4096


@minitri.jit
def batched(a, b, out, BATCH: tl.constexpr, K: tl.constexpr):
    left = tl.reshape(tile(a, BATCH * 32, K, "C"), (BATCH, 32, K))
    right = tl.reshape(tile(b, BATCH * 32, K, "C"), (BATCH, 32, K))
    put(out, tl.dot(left, tl.permute(right, (0, 2, 1)), input_precision="ieee"))


@pytest.mark.parametrize(("batch", "depth", "warps", "count"), [(2, 128, 1, 1), (8, 32, 1, 2), (8, 64, 2, 1)])
def test_a_batch_with_a_transposed_operand(batch, depth, warps, count):
    a, b = (small_integers(batch, 32, depth, dtype=BF16, seed=seed) for seed in range(2))
    out = unwritten(batch, 32, 32)
    compiled = batched[(1,)](a, b, out, batch, depth, num_warps=warps, arch="sm_75")
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32).transpose(0, 2, 1))
    assert loops(compiled) == {count}


@minitri.jit
def of_slices(a, b, out):
    left = tile(a, 64, 128, "C")
    right = tile(b, 64, 128, "C")
    total = tl.dot(left[:, 64:], right[:, :64].T, input_precision="ieee")
    put(out, tl.dot(left[:, :64], right[:, 64:], total, input_precision="ieee"))


def test_operands_may_be_slices_and_the_dots_of_a_kernel_count_together():
    a, b = (small_integers(64, 128, dtype=BF16, seed=seed) for seed in range(2))
    out = unwritten(64, 64)
    compiled = of_slices[(1,)](a, b, out, num_warps=2, arch="sm_75")
    a, b = a.astype(np.float32), b.astype(np.float32)
    np.testing.assert_array_equal(out, a[:, 64:] @ b[:, :64].T + a[:, :64] @ b[:, 64:])
    assert compiled.asm["ptx"].count("nounroll") == 2
    assert "the slice costs nothing" in applied(compiled, "dots")


@minitri.jit
def summed(a, b, out, count, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    total = tl.zeros((M, N), tl.float32)
    for step in range(count):
        left = tile(a + step * M * K, M, K, "C")
        total = tl.dot(left, tile(b + step * K * N, K, N, "C"), total, input_precision="ieee")
    put(out, total)


def sum_of_products(dtype, count, M, N, K, **options):
    a = small_integers(max(count, 1), M, K, dtype=dtype)
    b = small_integers(max(count, 1), K, N, dtype=dtype, seed=1)
    out = unwritten(M, N)
    compiled = summed[(1,)](a, b, out, count, M, N, K, **options)
    np.testing.assert_array_equal(out, (a[:count].astype(np.float32) @ b[:count].astype(np.float32)).sum(0))
    return compiled


@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize(("dtype", "arch", "loads"), [(np.float32, "sm_80", "cp.async"), (BF16, "sm_75", "carried")])
def test_in_a_pipelined_loop(dtype, arch, loads, count):
    schedule = minitri.Schedule(loops=(minitri.LoopSchedule(loads=loads),))
    compiled = sum_of_products(dtype, count, 128, 128, 64, num_stages=2, arch=arch, schedule=schedule)
    assert loops(compiled) == {1} and applied(compiled, "pipeline")


@pytest.mark.parametrize(("dtype", "columns", "warps"), [(BF16, 256, 8), (BF16, 128, 4), (np.float16, 256, 4)])
def test_sums_that_overflow_the_registers_get_more_warps(dtype, columns, warps):
    assert sum_of_products(dtype, 2, 128, columns, 32, arch="sm_75").metadata.threads == 32 * warps


@minitri.jit
def in_odd_threads(a, b, out):
    left = tile(a, 64, 128, "C")
    right = tile(b, 128, 64, "C")
    total = tl.full((64, 64), 0.5, tl.float32)
    thread = tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], dtype=tl.int32, is_pure=True, pack=1)
    if thread % 2 == 1:
        total = tl.dot(left, right, total)
    put(out, total)


def test_in_a_branch_that_only_some_threads_take():
    a, b = small_integers(64, 128, dtype=BF16), small_integers(128, 64, dtype=BF16)
    out, same = unwritten(2, 64, 64)
    compiled = in_odd_threads[(1,)](a, b, out, num_warps=2, arch="sm_75")
    with in_full():
        in_odd_threads[(1,)](a, b, same, num_warps=2, arch="sm_75")
    expected = a.astype(np.float32) @ b.astype(np.float32) + 0.5
    assert loops(compiled) == {1} and "bra.uni" not in compiled.asm["ptx"]
    assert ((out == expected) | (out == 0.5)).all() and 0.45 < (out != 0.5).mean() <= 0.5
    np.testing.assert_array_equal(out, same)


def test_the_estimate_counts_every_iteration():
    def estimated():
        kernel = ir.parse(compiled_for(128, num_warps=2).asm["ttgir"])
        return estimate(kernel, Launch((400, 1, 1), [Array(1 << 20)] * 4))

    rolled = estimated()
    with in_full():
        written = estimated()
    assert rolled.other_flops == written.other_flops >= 400 * 2 * 64 * 64 * 128
    assert rolled.bounds[Unit.L1] == pytest.approx(written.bounds[Unit.L1])
    assert written.bounds[Unit.ISSUE] < rolled.bounds[Unit.ISSUE] < 1.1 * written.bounds[Unit.ISSUE]


@pytest.mark.simulator
def test_the_profile_counts_every_iteration():
    def counted():
        with checking(profile=True) as checker:
            multiply(small_integers, np.float32, np.float32, 64, 32, 128, num_warps=1)
        return [profile.total for profile in checker.profiles.values()]

    rolled = counted()
    with in_full():
        assert rolled == counted() and rolled[0].wavefronts


def test_the_explanation_tells_of_the_loop_with_its_dot():
    arrays = np.zeros(8192, BF16), np.zeros(8192, BF16), unwritten(4096), unwritten(4096)
    findings = product.explain(*arrays, 64, 64, 128, grid=(1,), num_warps=2, arch="sm_75").findings
    (told,) = [each for each in findings if "loop along K" in " ".join((each.message, *each.details))]
    assert (told.section, told.label) == ("dot", "fma")


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ("unrolled=4", "no less than what one read"),
        ("unrolled=128", "less than K"),
        ("unrolled=12", "a power of two"),
        ("apart=1", "only if it is a loop"),
        ("unrolled=8, apart=4", "sums that one thread holds"),
    ],
)
def test_the_verifier_refuses_a_loop_that_cannot_be_written(attributes, complaint):
    text = compiled_for(128, num_warps=2).asm["ttgir"]
    with pytest.raises(IRError, match=complaint):
        ir.parse(text.replace("unrolled=8", attributes))
