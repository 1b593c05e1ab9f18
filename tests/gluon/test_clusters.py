"""Programs of several blocks, as Hopper runs them. On a GPU each fills the device, and is launched again and again."""

import linecache

import numpy as np
import pytest
from support.findings import found, passed

import minitri
from minitri import knobs, settings
from minitri.driver import backend
from minitri.errors import InterpreterError
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import hopper
from minitri.experimental.gluon.language.nvidia.hopper import async_copy, cluster, mbarrier, tma
from minitri.experimental.gluon.nvidia.hopper import TensorDescriptor
from tests.gluon.test_hopper import small, tile


def programs():
    return 2 if backend.uses_simulator() else 1056


def always_gives(expected, launch):
    """`launch` takes an array of zeros to write. Gives the compiled kernel."""
    for _ in range(1 if backend.uses_simulator() else 20):
        out = np.zeros_like(expected)
        compiled = launch(out)
        np.testing.assert_array_equal(out, expected)
    return compiled


@gluon.constexpr_function
def rows(cga_layout, warps=4):
    return gl.BlockedLayout([1, 4], [4, 8], [warps, 1], [1, 0], cga_layout)


@gluon.jit
def add(x, y):
    return x + y


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([[1, 0]], [[0, 1]]),
        ([[0, 1], [0, 0]], [[0, 0], [1, 0]]),
        ([[1, 0], [0, 2], [0, 1]], [[2, 0], [1, 0], [4, 0]]),
        ([[1, 0], [0, 2], [0, 1], [2, 0]], [[0, 1], [1, 0], [0, 0], [2, 0]]),
    ],
    ids=["2", "4", "8", "16"],
)
def test_reductions_scans_and_conversions_cross_blocks(first, second):
    @gluon.jit
    def kernel(x_ptr, out_ptr, n, first: gl.constexpr, second: gl.constexpr):
        start = gl.program_id(0) * 32 * 64
        x = gl.load(tile(x_ptr + start, 32, 64, first))
        for _ in range(n):
            turned = gl.convert_layout(x - gl.max(x, 1)[:, None], second)
            x = gl.convert_layout(gl.associative_scan(turned, 0, add) + gl.sum(turned), first)
        gl.store(tile(out_ptr + start, 32, 64, first), x)

    expected = x = small(programs(), 32, 64, dtype=np.int32)
    for _ in range(2):
        lowered = expected - expected.max(2, keepdims=True)
        expected = np.int32(lowered.cumsum(1) + lowered.sum((1, 2), keepdims=True))
    blocks = 1 << len(first)
    compiled = always_gives(
        expected, lambda out: kernel[(len(x),)](x, out, 2, rows(first), rows(second), num_ctas=blocks)
    )
    assert compiled.metadata.num_ctas == blocks and not any(each.code == "no-effect" for each in compiled.remarks)


@pytest.mark.parametrize("pieces", [[[1, 0]], [[0, 1]], [[0, 0]]], ids=["rows", "columns", "copies"])
@pytest.mark.parametrize("copies", [False, True])
def test_a_buffer_is_read_in_any_layout(pieces, copies):
    @gluon.jit
    def kernel(x_ptr, out_ptr, pieces: gl.constexpr, copies: gl.constexpr):
        start = gl.program_id(0) * 64 * 64
        ring = gl.allocate_shared_memory(gl.float32, [3, 64, 64], gl.SwizzledSharedLayout(4, 1, 8, [1, 0], pieces))
        buffer = ring.index(gl.program_id(0) % 3)
        if copies:
            async_copy.async_load(buffer, tile(x_ptr + start, 64, 64, rows(pieces)))
            async_copy.commit_group()
            async_copy.wait_group(0)
        else:
            buffer.store(gl.load(tile(x_ptr + start, 64, 64, rows([[1, 0]]))))
        gl.store(tile(out_ptr + start, 64, 64, rows([[1, 0]])), buffer.permute((1, 0)).load(rows([[1, 0]])))

    x = small(programs(), 64, 64, dtype=np.float32)
    always_gives(x.swapaxes(1, 2).copy(), lambda out: kernel[(len(x),)](x, out, pieces, copies, num_ctas=2))


@gluon.jit
def spread_and_sum(source, target, FAULT: gl.constexpr = ""):
    """Each block adds its piece of two tiles to the target, and a piece that several have counts once."""
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    for step in range(2):
        mbarrier.expect(full, source.nbytes_per_cta)
        tma.async_load(source, [gl.program_id(0) * 32, step * 64], full, buffer, multicast=True)
        mbarrier.wait(full, step)
        tma.async_atomic_add(target, [gl.program_id(0) * 32, 0], buffer)
        tma.store_wait(0)
        if FAULT != "barrier":
            cluster.barrier()
    mbarrier.invalidate(full)


def sum_halves(x, out, pieces, fault=""):
    layout = gl.NVMMASharedLayout.get_default_for([32, 64], gl.float32, cga_layout=pieces)
    source, target = (TensorDescriptor.from_tensor(each, [32, 64], layout) for each in (x, out))
    return spread_and_sum[(len(x) // 32,)](source, target, fault, num_ctas=1 << len(pieces))


@pytest.mark.parametrize(
    "pieces", [[[0, 0]], [[0, 1]], [[1, 0], [0, 0]], [[0, 0], [0, 1], [0, 0]]], ids=["all", "none", "pairs", "fours"]
)
def test_one_load_serves_the_blocks_that_have_the_same_piece(pieces):
    x = small(32 * programs(), 128, dtype=np.float32)
    compiled = always_gives(x[:, :64] + x[:, 64:], lambda out: sum_halves(x, out, pieces))
    assert ("multicast::cluster" in compiled.asm["ptx"]) == ([0, 0] in pieces)


@gluon.jit
def load_tiles(a_source, b_source, a, b, full, empty, all_empty, steps):
    for step in range(steps):
        slot = step % 2
        mbarrier.wait(empty.index(slot), step // 2 % 2 ^ 1)
        mbarrier.wait(all_empty.index(slot), step // 2 % 2 ^ 1)
        mbarrier.expect(full.index(slot), a_source.nbytes_per_cta + b_source.nbytes_per_cta)
        tma.async_load(a_source, [gl.program_id(0) * 128, step * 32], full.index(slot), a.index(slot))
        tma.async_load(b_source, [step * 32, 0], full.index(slot), b.index(slot), multicast=True)


@gluon.jit
def multiply_tiles(out_ptr, a, b, full, empty, all_empty, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16], [[1, 0]])
    sums = gl.zeros([128, 64], gl.float32, layout)
    for step in range(steps):
        slot = step % 2
        mbarrier.wait(full.index(slot), step // 2 % 2)
        sums = hopper.warpgroup_mma(a.index(slot), b.index(slot), sums)
        mbarrier.arrive(empty.index(slot))
        mbarrier.arrive(all_empty.index(slot))
    gl.store(tile(out_ptr + gl.program_id(0) * 128 * 64, 128, 64, layout), sums)


def test_two_blocks_share_b_and_release_it_at_one_mbarrier():
    @gluon.jit
    def kernel(a_source, b_source, out_ptr, steps):
        a = gl.allocate_shared_memory(gl.float16, [2, 128, 32], a_source.layout)
        b = gl.allocate_shared_memory(gl.float16, [2, 32, 64], b_source.layout)
        full = mbarrier.allocate_mbarrier(2)
        empty = mbarrier.allocate_mbarrier(2)
        all_empty = mbarrier.allocate_mbarrier(2, two_ctas=True)
        for slot in gl.static_range(2):
            mbarrier.init(full.index(slot), count=1)
            mbarrier.init(empty.index(slot), count=1)
            mbarrier.init(all_empty.index(slot), count=1)
        shared = (a, b, full, empty, all_empty, steps)
        gl.warp_specialize([(multiply_tiles, (out_ptr,) + shared), (load_tiles, (a_source, b_source) + shared)], [1])

    a = small(128 * programs(), 160)
    b = small(160, 64)
    a_source = TensorDescriptor.from_tensor(a, [128, 32], gl.NVMMASharedLayout(64, 16, cga_layout=[[1, 0]]))
    b_source = TensorDescriptor.from_tensor(b, [32, 64], gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]]))
    always_gives(a.astype(np.float32) @ b, lambda out: kernel[(programs(),)](a_source, b_source, out, 5, num_ctas=2))


@pytest.mark.parametrize("unit", ["fma", "mma", "wgmma"])
def test_each_block_multiplies_for_its_piece_of_a_sum(unit):
    @gluon.jit
    def kernel(a_ptr, b_ptr, out_ptr, unit: gl.constexpr, sums: gl.constexpr):
        of_b: gl.constexpr = gl.DotOperandLayout(1, sums, 2)
        a = gl.load(tile(a_ptr + gl.program_id(0) * 128 * 16, 128, 16, gl.DotOperandLayout(0, sums, 2)))
        c = gl.zeros([128, 32], gl.float32, sums)
        if unit == "wgmma":
            shared: gl.constexpr = gl.NVMMASharedLayout(32, 16, cga_layout=of_b.cga_layout)
            b = gl.allocate_shared_memory(gl.float16, [16, 32], shared)
            b.store(gl.load(b_ptr + gl.arange(0, 512).reshape(16, 32)))
            c = hopper.warpgroup_mma(a, b, c)
        else:
            b = gl.load(tile(b_ptr, 16, 32, of_b))
            c = hopper.mma_v2(a, b, c) if unit == "mma" else gl.dot_fma(a, b, c)
        gl.store(tile(out_ptr + gl.program_id(0) * 128 * 32, 128, 32, sums), c)

    pieces = [[0, 1], [1, 0]]
    layout = {
        "fma": rows(pieces),
        "mma": gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8], pieces),
        "wgmma": gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16], pieces),
    }[unit]
    a = small(128 * programs(), 16)
    b = small(16, 32)
    always_gives(a.astype(np.float32) @ b, lambda out: kernel[(programs(),)](a, b, out, unit, layout, num_ctas=4))


@gluon.jit
def centre(x_ptr, out_ptr, n):
    layout: gl.constexpr = rows([[1, 0], [0, 1]], gl.num_warps())
    x = gl.load(tile(x_ptr, 32, 64, layout))
    for _ in range(n):
        x -= gl.max(x, 0)[None, :] + gl.min(x)
    gl.store(tile(out_ptr, 32, 64, layout), x)


def test_each_partition_reduces_across_the_blocks_at_its_own_pace():
    @gluon.jit
    def kernel(x_ptr, out_ptr, n):
        at = gl.program_id(0) * 4096
        gl.warp_specialize(
            [(centre, (x_ptr + at, out_ptr + at, n)), (centre, (x_ptr + at + 2048, out_ptr + at + 2048, n + 1))], [2]
        )

    x = small(programs(), 2, 32, 64, dtype=np.int32)
    expected = x.copy()
    for part in (0, 0, 1, 1, 1):
        own = expected[:, part]
        own -= own.max(1, keepdims=True) + own.min((1, 2), keepdims=True)
    always_gives(expected, lambda out: kernel[(len(x),)](x, out, 2, num_ctas=4))


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_block_arrives_for_others(kept):
    @gluon.jit
    def kernel(out_ptr, kept: gl.constexpr):
        ready = mbarrier.allocate_mbarrier()
        mbarrier.init(ready, count=2)
        mbarrier.arrive(ready, from_cta=kept)
        mbarrier.expect(ready, 0, from_cta=kept)
        mbarrier.wait(ready, 0)
        # One thread of the whole cluster makes a scalar atomic, and all get its result.
        ticket = gl.atomic_add(out_ptr + gl.program_id(0) * 256, 5)
        at = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0], [[1], [2]]))
        gl.store(out_ptr + gl.program_id(0) * 256 + 128 + at, ticket + at)

    expected = np.tile(np.int32([5, *[0] * 127, *range(128)]), (programs(), 1))
    always_gives(expected, lambda out: kernel[(programs(),)](out, kept, num_ctas=4))


def test_partitions_are_called_again_and_again():
    @gluon.jit
    def kernel(x_ptr, out_ptr, n):
        for step in range(n):
            at = (gl.program_id(0) * n + step) * 4096
            later = at + 2048
            gl.warp_specialize(
                [(centre, (x_ptr + at, out_ptr + at, 1)), (centre, (x_ptr + later, out_ptr + later, 1))], [8]
            )

    x = small(programs() * 6, 32, 64, dtype=np.int32)
    expected = x - x.max(1, keepdims=True) - x.min((1, 2), keepdims=True)
    always_gives(expected, lambda out: kernel[(programs(),)](x, out, 3, num_ctas=4))


def test_a_release_speaks_for_all_the_blocks():
    @gluon.jit
    def kernel(rows_ptr, count_ptr, out_ptr):
        at = gl.arange(0, 256, gl.BlockedLayout([1], [32], [4], [0], [[1]]))
        pair = gl.program_id(0) // 2
        gl.store(rows_ptr + gl.program_id(0) * 256 + at, at + gl.program_id(0))
        if gl.atomic_add(count_ptr + pair, 1) == 1:
            gl.store(
                out_ptr + pair * 256 + at,
                gl.load(rows_ptr + pair * 512 + 255 - at) + gl.load(rows_ptr + pair * 512 + 511 - at),
            )

    count = programs()
    expected = np.int32(2 * np.arange(256)[::-1] + 4 * np.arange(count)[:, None] + 1)
    scratch = np.zeros((2 * count, 256), np.int32)
    always_gives(expected, lambda out: kernel[(2 * count,)](scratch * 0, np.zeros(count, np.int32), out, num_ctas=2))


def test_a_multicast_waits_for_the_last_readers_of_its_bytes():
    @gluon.jit
    def kernel(x_ptr, source, out_ptr):
        layout: gl.constexpr = rows([[1, 0]])
        start = gl.program_id(0) * 64 * 64
        full = mbarrier.allocate_mbarrier()
        mbarrier.init(full, count=1)
        cluster.barrier()
        x = gl.load(tile(x_ptr + start, 64, 64, rows([[0, 0]])))
        turned = gl.allocate_shared_memory(gl.float32, [64, 64], source.layout, x).permute((1, 0)).load(layout)
        later = gl.allocate_shared_memory(gl.float32, [64, 64], source.layout)
        mbarrier.expect(full, source.nbytes_per_cta)
        tma.async_load(source, [gl.program_id(0) * 64, 0], full, later, multicast=True)
        mbarrier.wait(full, 0)
        gl.store(tile(out_ptr + start, 64, 64, layout), turned - later.load(layout))

    x = small(programs(), 64, 64, dtype=np.float32)
    y = (3 * x[::-1]).reshape(-1, 64)
    source = TensorDescriptor.from_tensor(y, [64, 64], gl.NVMMASharedLayout(128, 32, cga_layout=[[0, 0]]))
    compiled = always_gives(x.swapaxes(1, 2) - 3 * x[::-1], lambda out: kernel[(len(x),)](x, source, out, num_ctas=2))
    assert compiled.metadata.shared < 2 * 64 * 64 * 4


@pytest.mark.simulator
def test_the_tools_take_a_cluster():
    x = small(32, 128, dtype=np.float32)
    out = np.zeros((32, 64), np.float32)
    passed(lambda: sum_halves(x, out, [[0, 0]]))
    assert found(lambda: sum_halves(x, out, [[0, 0]], "barrier")).kind == "async"
    layout = gl.NVMMASharedLayout(128, 32, cga_layout=[[0, 0]])
    source, target = (TensorDescriptor.from_tensor(each, [32, 64], layout) for each in (x, out))
    explanation = str(spread_and_sum.explain(source, target, grid=(1,), num_ctas=2))
    assert "a barrier of the cluster" in explanation
    with knobs.runtime.scope(), pytest.raises(InterpreterError, match="runs in several blocks"):
        knobs.runtime.interpret = True
        sum_halves(x, out, [[0, 0]])


@gluon.jit
def mistaken(x_ptr, source, CASE: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.float16, [128, 64], source.layout)
    shared = mbarrier.allocate_mbarrier(two_ctas=True)
    at = gl.zeros([128, 64], gl.int32, rows([[1, 0]]))
    if CASE == 0:
        gl.zeros([128, 64], gl.int32, rows([]))  # is for 1 block, and `num_ctas` is 2
    elif CASE == 1:
        gl.zeros([128, 64], gl.int32, rows([[2, 0]]))  # must give each piece to some block
    elif CASE == 2:
        buffer.slice(64, 64)  # a part of each block's piece
    elif CASE == 3:
        gl.gather(at, at, 1)  # needs a program of one block
    elif CASE == 4:
        async_copy.async_load(buffer, tile(x_ptr, 128, 64, rows([[0, 1]])))  # a copy stays in its block
    elif CASE == 5:
        tma.async_load(source, [0, 0], shared, buffer)  # only in a kernel whose dots have `two_ctas`
    elif CASE == 6:
        async_copy.mbarrier_arrive(shared)  # needs an mbarrier in each block
    elif CASE == 7:
        mbarrier.arrive(shared, from_cta=2)  # must be from 0 to 1
    elif CASE == 8:
        other = buffer.reinterpret(layout=gl.NVMMASharedLayout(64, 16, cga_layout=[[0, 1]]))
        tma.async_store(source, [0, 0], other)  # does not lie as the blocks
    else:
        sums = gl.zeros([128, 128], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16], [[1, 0]]))
        hopper.warpgroup_mma(buffer, buffer.permute((1, 0)), sums)  # the `cga_layout` of B does not suit


def is_refused_in_the_words_of_its_comment(launch):
    with pytest.raises(minitri.CompilationError) as refusal:
        launch()
    location = refusal.value.location
    words = linecache.getline(location.file, location.line).partition("  # ")[2].strip()
    return bool(words) and words in refusal.value.error_message


@pytest.mark.parametrize("case", range(10))
def test_a_mistake_is_refused_at_its_line(case):
    x = small(128, 64)
    source = TensorDescriptor.from_tensor(x, [128, 64], gl.NVMMASharedLayout(128, 16, cga_layout=[[1, 0]]))
    assert is_refused_in_the_words_of_its_comment(lambda: mistaken[(1,)](x, source, case, num_ctas=2))


@pytest.mark.simulator
def test_a_target_with_no_clusters_says_so():
    @gluon.jit
    def kernel(out_ptr):
        gl.store(out_ptr, 1)

    with settings.override(arch="sm_80"), pytest.raises(minitri.CompilationError, match="clusters, which sm_80 lacks"):
        kernel[(1,)](np.zeros(1, np.int32), num_ctas=2)
