"""The tensor cores of Blackwell apply the scales of `tl.dot_scaled`. NumPy and ml_dtypes give the answers."""

import numpy as np
import pytest
from lang.building import assert_same, compute, sample
from lang.test_scaled_dot import FORMATS, operand, scales
from support.arrays import E4M3, unwritten
from support.remarks import applied, declined

import minitri
import minitri.language as tl
from minitri import Schedule, cdiv, settings
from minitri.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.simulator
each_blackwell = pytest.mark.parametrize("arch", ["sm_100a", "sm_120a"])
STANDARDS = {"MXFP8": ("e4m3", "e5m2", 32), "MXFP4": ("e2m1", "e2m1", 32), "NVFP4": ("e2m1", "e2m1", 16)}
MIXED = {"fp8 by fp4": ("e5m2", "e2m1", 32), "fp4 by fp8": ("e2m1", "e4m3", 32)}


@minitri.jit
def matmul(a, s, b, t, c, M, N, steps, stride_bk, stride_bn, FORM: tl.constexpr, TILE: tl.constexpr):
    """`TILE` has the rows, the columns, and A's bytes, the scales and B's bytes along K. Rows wrap round."""
    m = tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0])
    n = tl.program_id(1) * TILE[1] + tl.arange(0, TILE[1])
    acc = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for step in range(steps):
        k = step * TILE[2] + tl.arange(0, TILE[2])
        group = step * TILE[3] + tl.arange(0, TILE[3])
        x = tl.load(a + (m % M)[:, None] * steps * TILE[2] + k[None, :])
        y = tl.load(b + (step * TILE[4] + tl.arange(0, TILE[4]))[:, None] * stride_bk + (n % N)[None, :] * stride_bn)
        u = tl.load(s + (m % M)[:, None] * steps * TILE[3] + group[None, :])
        v = tl.load(t + (n % N)[:, None] * steps * TILE[3] + group[None, :])
        acc += tl.dot_scaled(x, u, FORM[0], y, v, FORM[1])
    tl.store(c + m[:, None] * N + n[None, :], acc, (m < M)[:, None] & (n < N)[None, :])


def factors(group, rows, depth, seed):
    if group == 32:
        return scales((rows, depth // 32), seed)
    held = (sample((rows, depth // 16), np.float32, 0, 8, seed) / 4).astype(E4M3)
    return held.astype(float).repeat(16, 1), held


def run(standard, tile, m, n, steps=3, k_major=True, **options):
    left, right, group = (STANDARDS | MIXED)[standard]
    rows, columns, depth = tile
    k = depth * steps
    (x, a), (y, b) = operand(left, (m, k), -1, 0), operand(right, (k, n), -2, 1)
    (u, s), (v, t) = factors(group, m, k, 2), factors(group, n, k, 3)
    b = np.array(b, order="F" if k_major else "C")
    c = unwritten(m, n)
    sizes = rows, columns, a.shape[1] // steps, depth // group, len(b) // steps
    grid = cdiv(m, rows), cdiv(n, columns)
    compiled = matmul[grid](
        np.ascontiguousarray(a), s, b, t, c, m, n, steps, *b.strides, (left, right), sizes, **options
    )
    assert_same(c, np.float32((x * u) @ (y * v.T)))
    return compiled


def is_native(compiled):
    return "block_scale" in compiled.asm["ptx"]


@each_blackwell
@pytest.mark.parametrize("standard", STANDARDS)
def test_a_producer_loads_the_operands_and_the_scales(arch, standard):
    compiled = run(standard, (128, 64, 128), 144, 64, arch=arch)
    assert is_native(compiled) and standard in applied(compiled, "dots")
    (loads,) = (each.facts["loads"] for each in compiled.remarks if "loads" in each.facts)
    assert sorted(loads) == ["u", "v", "x", "y"]


@each_blackwell
@pytest.mark.parametrize(
    ("standard", "tile", "options"),
    [
        ("MXFP8", (128, 32, 32), {"k_major": False}),
        ("MXFP4", (128, 32, 64), {"k_major": False, "num_warps": 8}),
        ("MXFP4", (128, 32, 256), {"schedule": Schedule(producer=False)}),
        ("NVFP4", (128, 32, 128), {"num_stages": 1}),
        ("MXFP8", (128, 32, 64), {"schedule": Schedule(split=2), "steps": 4}),
    ],
)
def test_other_tiles_and_schedules(arch, standard, tile, options):
    assert is_native(run(standard, tile, 100, 32, arch=arch, **options))


@each_blackwell
@pytest.mark.parametrize("formats", MIXED)
@pytest.mark.parametrize("k_major", [True, False])
def test_fp4_beside_fp8(arch, formats, k_major):
    assert is_native(run(formats, (128, 64, 64), 144, 64, k_major=k_major, arch=arch))


@minitri.jit
def of_a_tile(scales, row, step, ROWS: tl.constexpr, COUNT: tl.constexpr):
    packed = scales.load([0, row * (ROWS // 128), step * (COUNT // 4), 0, 0])
    return packed.reshape(ROWS // 128, COUNT // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)


@minitri.jit
def packed_matmul(a, s, b, t, c, across, steps, FORM: tl.constexpr, COUNT: tl.constexpr):
    m = tl.program_id(0) % across
    n = tl.program_id(0) // across
    M: tl.constexpr = a.block_shape[0]
    N: tl.constexpr = b.block_shape[0]
    acc = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        x = a.load([m * M, step * a.block_shape[1]])
        y = b.load([n * N, step * b.block_shape[1]])
        u = of_a_tile(s, m, step, M, COUNT)
        v = of_a_tile(t, n, step, N, COUNT)
        acc = tl.dot_scaled(x, u, FORM[0], y.T, v, FORM[1], acc)
    c.store([m * M, n * N], acc)


def run_packed(standard, tile, across, down, steps, **options):
    """The scales are stored as cuBLAS takes them."""
    left, right, group = STANDARDS[standard]
    rows, columns, depth = tile
    m, n, k = rows * across, columns * down, depth * steps
    (x, a), (y, b) = operand(left, (m, k), -1, 0), operand(right, (n, k), -1, 1)
    (u, s), (v, t) = factors(group, m, k, 2), factors(group, n, k, 3)
    c = unwritten(m, n)
    arguments = []
    for numbers, held, extent in ((a, s, rows), (b, t, columns)):
        tiles = held.reshape(len(held) // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).copy()
        packed = tiles.reshape(1, len(tiles), -1, 2, 256)
        arguments.append(TensorDescriptor.from_tensor(numbers.copy(), [extent, numbers.shape[1] // steps]))
        arguments.append(TensorDescriptor.from_tensor(packed, [1, extent // 128, depth // group // 4, 2, 256]))
    arguments += [TensorDescriptor.from_tensor(c, [rows, columns]), across, steps, (left, right), depth // group]
    with settings.override(sim_multiprocessors=2):
        compiled = packed_matmul[(across * down,)](*arguments, arch="sm_100a", **options)
    assert_same(c, np.float32((x * u) @ (y * v).T))
    return compiled


@pytest.mark.parametrize(
    ("standard", "tile", "options"),
    [
        ("MXFP8", (128, 128, 128), {}),
        ("MXFP4", (128, 256, 256), {"num_warps": 8}),
        ("NVFP4", (256, 128, 128), {"num_warps": 8}),
        ("MXFP4", (128, 128, 128), {"schedule": Schedule(ring_depths=2, cluster=2)}),
    ],
)
def test_one_thread_copies_packed_scales_and_multiplies(standard, tile, options):
    compiled = run_packed(standard, tile, 2, 2, 5, **options)
    assert applied(compiled, "mma-role") and "tcgen05.cp" in compiled.asm["ptx"]


@pytest.mark.parametrize(("standard", "across"), [("MXFP8", 2), ("MXFP8", 1), ("MXFP4", 3)])
def test_a_pair_has_the_scales_of_all_of_b(standard, across):
    compiled = run_packed(standard, (128, 128, 128), across, 2, 3, num_ctas=2)
    assert "tcgen05.cp.cta_group::2" in compiled.asm["ptx"]


def test_scales_that_tma_does_not_load_are_not_for_a_pair():
    assert "not every load goes by TMA" in declined(
        run_packed("NVFP4", (128, 128, 128), 2, 1, 2, num_ctas=2), "pair-dots"
    )


@pytest.mark.parametrize(("standard", "tile"), [("MXFP8", (128, 128, 128)), ("NVFP4", (128, 128, 128))])
def test_scales_in_rows_are_packed_as_they_are_loaded(standard, tile):
    with settings.override(sim_multiprocessors=1):
        compiled = run(standard, tile, 300, 128, steps=7, arch="sm_100a")
    assert applied(compiled, "mma-role") and "tcgen05.cp" in compiled.asm["ptx"]


def test_the_scales_of_a_narrow_tile_are_stored_by_the_warps():
    assert "four warps" in declined(run("MXFP8", (128, 64, 128), 128, 64, arch="sm_100a"), "mma-role")


@pytest.mark.parametrize(("tile", "warps"), [((16, 8, 64), 1), ((4, 2, 64), 4), ((32, 64, 64), 2)])
def test_small_tiles_of_mma_sync(tile, warps):
    assert is_native(run("NVFP4", tile, *tile[:2], arch="sm_120a", num_warps=warps))


@each_blackwell
@pytest.mark.parametrize("fast_math", [False, True])
def test_the_ends_of_the_range_of_scales(arch, fast_math):
    a, b = np.full((128, 32), 1, FORMATS["e5m2"]), np.eye(32, dtype=FORMATS["e5m2"])
    s, t = np.uint8([[1], [254], [255], [0]] * 32), np.full((32, 1), 127, np.uint8)
    with settings.override(arch=arch):
        result = compute(f"tl.dot_scaled(a, s, 'e5m2', b, t, 'e5m2', {fast_math=})", a=a, b=b, s=s, t=t)
    assert_same(result[:4, 0], np.float32([2.0**-126, 2.0**127, np.nan, 2.0**-127]))


@each_blackwell
def test_computed_operands_and_scales(arch):
    x, y = sample((128, 64), np.float32, -4, 5), sample((64, 32), np.float32, -4, 5, 1)
    (u, s), (v, t) = scales((128, 2), 2), scales((32, 2), 3)
    call = "tl.dot_scaled(x.to(tl.float8e4nv), s + 1, 'e4m3', y.to(tl.float8e5), t.T, 'e5m2')"
    with settings.override(arch=arch):
        assert_same(compute(call, x=x, y=y, s=s, t=t.T), np.float32((x * u * 2) @ (y * v.T)))


@each_blackwell
@pytest.mark.parametrize(
    ("standard", "tile", "options", "cause"),
    [
        ("MXFP4", (128, 16, 32), {}, "under 32 bytes"),
        ("MXFP8", (24, 16, 32), {}, "no power of two"),
        ("NVFP4", (16, 16, 64), {"disable": ["tensor-cores"]}, "switched off"),
    ],
)
def test_what_is_left_to_software(arch, standard, tile, options, cause):
    compiled = run(standard, tile, *tile[:2], steps=1, arch=arch, **options)
    assert not is_native(compiled) and cause in declined(compiled, "scaled-dots")


@pytest.mark.parametrize(
    ("tile", "options", "origin", "cause"),
    [
        ((64, 32, 64), {}, "scaled-dots", "under 128 rows"),
        ((128, 32, 64), {"disable": ["wgmma"]}, "scaled-dots", "switched off"),
        ((128, 32, 64), {"schedule": Schedule(warps=2)}, "dots", "under 4 warps"),
    ],
)
def test_what_tcgen05_leaves_to_software(tile, options, origin, cause):
    compiled = run("MXFP4", tile, *tile[:2], steps=1, arch="sm_100a", **options)
    assert not is_native(compiled) and cause in declined(compiled, origin)


def test_a_sum_stays_in_tensor_memory_while_the_scales_take_turns():
    compiled = run("NVFP4", (256, 64, 128), 256, 64, steps=5, arch="sm_100a", num_warps=8)
    assert is_native(compiled) and "runs on" in applied(compiled, "sink-waits")


@minitri.jit
def after_a_chain(x, a, s, b, t, small, large):
    m, n, r = tl.arange(0, 128)[:, None], tl.arange(0, 256), tl.arange(0, 16)
    left, right = tl.load(x + m * 16 + r), tl.load(x + r[:, None] * 16 + r)
    if tl.program_id(0) == 0:
        acc = tl.zeros((128, 16), tl.float32)
        for _ in tl.static_range(5):
            acc = tl.dot(left, right, acc)
        tl.store(small + m * 16 + r, acc)
    u, v = tl.load(s + m * 16 + r), tl.load(t + n[:, None] * 16 + r)
    product = tl.dot_scaled(tl.load(a + m * 256 + n), u, "e2m1", tl.load(b + n * 256 + n[:, None]), v, "e2m1")
    tl.store(large + m * 256 + n, product)


def test_scales_take_no_more_slots_than_their_own_dot_needs():
    x = sample((128, 16), np.float16, -2, 3)
    (p, a), (q, b) = operand("e2m1", (128, 512), -1, 0), operand("e2m1", (512, 256), -2, 1)
    (u, s), (v, t) = scales((128, 16), 2), scales((256, 16), 3)
    small, large = unwritten(128, 16), unwritten(128, 256)
    a, b = np.ascontiguousarray(a), np.asfortranarray(b)
    assert is_native(after_a_chain[(1,)](x, a, s, b, t, small, large, arch="sm_100a", num_warps=8))
    assert_same(small, 5 * np.float32(x) @ np.float32(x[:16]))
    assert_same(large, np.float32((p * u) @ (q * v.T)))
